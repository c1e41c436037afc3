"""The user's source of batches: starting it again, its size, and its state."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from typing import Any

from echo_bench.echoing.adapters.layout import length
from echo_bench.errors import InputError

# Grain's names, then those of PyTorch's StatefulDataLoader and of Hugging Face's streams.
_STATE_METHODS = (("get_state", "set_state"), ("state_dict", "load_state_dict"))


class Source:
    """One pass over `batches`, or with `endless`, one after another for as long as they last."""

    def __init__(self, batches: Any, endless: bool, state: Any = None) -> None:
        self.ended = False
        self._batches = batches
        self._endless = endless and not isinstance(batches, Iterator)
        self._open(state)

    def __iter__(self) -> "Source":
        return self

    def __next__(self) -> Any:
        if not self.ended:
            with suppress(StopIteration):
                return next(self._iterator)
            if self._endless:
                self._open()
                with suppress(StopIteration):
                    return next(self._iterator)
        self.ended = True
        raise StopIteration

    def get_state(self) -> Any:
        return _method(0, self._iterable, self._iterator)()

    def _open(self, state: Any = None) -> None:
        batches = self._batches
        self._iterable = batches if is_iterable(batches) else batches()
        # A loader takes its state before it starts, and an iterator afterwards.
        early = state is not None and _has_state(self._iterable)
        if early:
            _method(1, self._iterable)(state)
        self._iterator = iter(self._iterable)
        if state is not None and not early:
            _method(1, self._iterator)(state)


def is_iterable(batches: Any) -> bool:
    return isinstance(batches, Iterable) or hasattr(batches, "__getitem__")


def count_batches(batches: Any) -> int | None:
    """The batches in a pass, if that is known without reading."""
    with suppress(TypeError, NotImplementedError):
        return len(batches) if isinstance(batches, Sized) else None
    return None


def count_examples(batches: Any) -> tuple[int, int] | None:
    """The examples in a pass and in its first batch, if that is known without reading."""
    if isinstance(batches, list | tuple):
        sizes = [size for size in map(length, batches) if size]
        return sum(sizes), next(iter(sizes), 1)
    count, size = count_batches(batches), getattr(batches, "batch_size", None)
    if count and isinstance(size, int) and hasattr(batches, "drop_last"):  # PyTorch's DataLoader
        total = count_batches(batches.sampler) or count_batches(batches.dataset)
        return (count * size if batches.drop_last else total, min(size, total)) if total else None
    return None


def _has_state(holder: Any) -> bool:
    return any(all(hasattr(holder, name) for name in pair) for pair in _STATE_METHODS)


def _method(which: int, *holders: Any) -> Any:
    for holder in filter(_has_state, holders):
        return next(getattr(holder, x[which]) for x in _STATE_METHODS if hasattr(holder, x[which]))
    raise InputError(
        f"The source, a {type(holders[0]).__name__}, has no state to save or restore. Use one with "
        "get_state and set_state, or with state_dict and load_state_dict."
    )
