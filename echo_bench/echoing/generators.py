"""The random generators that a whole process shares: Python's, NumPy's and PyTorch's."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# Plain values, which change whenever a generator is drawn from.
Position = list[Any]


def position() -> Position:
    kind, keys, *rest = np.random.get_state()  # noqa: NPY002
    states = [random.getstate(), (kind, np.asarray(keys).tobytes(), *rest)]
    if torch := sys.modules.get("torch"):
        on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
        return states + [x.numpy().tobytes() for x in (torch.get_rng_state(), *on_gpu)]
    return states


@contextmanager
def at(start: Position | None = None) -> Iterator[None]:
    """Moves those of the CPU to `start`, and puts them back afterwards."""
    before = position()
    _move(start or before)
    try:
        yield
    finally:
        _move(before)


@contextmanager
def seeded(seed: list[int]) -> Iterator[None]:
    first, second, third = np.random.SeedSequence(seed).generate_state(3).tolist()
    with at():
        random.seed(first)
        np.random.seed(second)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(third)
        yield


def _move(to: Position) -> None:
    (version, words, spare), (kind, keys, place, cached, normal), *of_torch = to
    random.setstate((version, tuple(words), spare))
    np.random.set_state((kind, np.frombuffer(keys, np.uint32), place, cached, normal))  # noqa: NPY002
    if of_torch:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.frombuffer(bytearray(of_torch[0]), dtype=torch.uint8))
