"""The random generators that a whole process shares: Python's, NumPy's and PyTorch's."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def position() -> Any:
    """A value that changes whenever one of them is drawn from."""
    states = [random.getstate(), pickle.dumps(np.random.get_state())]  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
        states += [x.numpy().tobytes() for x in (torch.get_rng_state(), *on_gpu)]
    return states


@contextmanager
def seeded(seed: list[int]) -> Iterator[None]:
    """Seeds those of the CPU, and puts them back afterwards."""
    first, second, third = np.random.SeedSequence(seed).generate_state(3).tolist()
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    saved = torch and torch.get_rng_state()
    random.seed(first)
    np.random.seed(second)  # noqa: NPY002
    if torch:
        torch.default_generator.manual_seed(third)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        if torch:
            torch.set_rng_state(saved)
