"""Brings each step's losses back to a policy that needs them, and to the guards."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from echo_bench.echoing.pace import Auto, Pace
from echo_bench.echoing.paced import PacedPlan
from echo_bench.training import hosts


@dataclass
class Feedback:
    """The plans of this host's shards, and the states that all shards' plans are to start from."""

    saved: list[dict[str, Any]] | None = None
    plans: list[PacedPlan] = field(default_factory=list)

    def record(self, losses: np.ndarray) -> None:
        """`losses` are those of the whole batch."""
        for plan, part in zip(self.plans, _by_shard(losses, len(self.plans)), strict=True):
            plan.policy.record_losses(part)

    def states(self) -> list[dict[str, Any]] | None:
        """Each data shard's, if there are any. All hosts must ask."""
        if not self.plans:
            return None
        return hosts.joined([plan.get_state() for plan in self.plans])


def tell_guards(
    paces: Collection[Pace], step: int, losses: np.ndarray, examples: int | None
) -> None:
    """Each shard's guard gets its part of a step's `losses`. One pass has so many `examples`."""
    for pace, part in zip(paces, _by_shard(losses, len(paces)), strict=True):
        assert isinstance(pace, Auto)
        assert pace.guard
        read, fresh = pace.guard.reads * len(losses), pace.is_fresh(step)
        if examples and read and fresh and read % examples < len(losses):
            pace.guard.start_pass()
        pace.guard.record(part, 0 if fresh else 1)


def _by_shard(losses: np.ndarray, shards: int) -> list[np.ndarray]:
    """This host's part of a batch's losses, for each of its shards."""
    return np.split(losses[hosts.share(len(losses))], shards)
