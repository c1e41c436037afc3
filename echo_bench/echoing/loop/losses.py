"""Brings the steps' losses to the guard, without making the loop wait for its device."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from echo_bench.echoing.copying import is_tensor
from echo_bench.echoing.guard import Guard
from echo_bench.errors import InputError

# Where an array cannot tell whether it is computed, it is taken to be after so many more.
_SURELY_COMPUTED = 16


class Losses:
    def __init__(self, guard: Guard) -> None:
        self._guard, self._pass = guard, None
        self._waiting: deque[tuple[Any, Callable[[], bool] | None, Any, int]] = deque()

    def record(self, losses: Any, uses: Any, number_of_pass: int) -> None:
        self._guard.expects_losses = True
        self._waiting.append((*_on_its_way(losses), uses, number_of_pass))
        self.hand_over(wait=False)

    def hand_over(self, wait: bool) -> None:
        while waiting := self._waiting:
            losses, is_ready, uses, number = waiting[0]
            if not (wait or (is_ready() if is_ready else len(waiting) > _SURELY_COMPUTED)):
                return
            waiting.popleft()
            if self._pass not in (None, number):
                self._guard.start_pass()
            self._pass = number  # type: ignore[assignment]
            self._guard.record(as_numbers(losses), uses)


def as_numbers(losses: Any) -> np.ndarray:
    try:
        if losses is not None:
            return np.asarray(losses.detach().float().cpu() if is_tensor(losses) else losses, float)
    except (TypeError, ValueError):
        pass
    raise InputError(f"The losses are {losses!r:.60}. Give a number, or one for each example.")


def _on_its_way(losses: Any) -> tuple[Any, Callable[[], bool] | None]:
    """Starts the copy to the host, and returns what tells whether it has arrived."""
    if is_tensor(losses) and losses.device.type in ("cuda", "xpu", "mps"):
        import torch

        copy = losses.detach().to("cpu", non_blocking=True)
        (event := torch.Event(losses.device)).record(
            torch.accelerator.current_stream(losses.device)
        )
        return copy, event.query
    if hasattr(losses, "is_ready"):
        losses.copy_to_host_async()
        return losses, losses.is_ready
    if "cpu" not in str(getattr(losses, "device", "cpu")).lower():
        return losses.detach().clone() if is_tensor(losses) else losses, None
    return as_numbers(losses).copy(), lambda: True
