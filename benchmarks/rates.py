"""Times a stream of batches, and gives the ceiling for an echo stage."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

SECONDS = 0.3
ROUNDS = 5


def bare_gather(data: np.ndarray, batch_size: int, buffer_size: int) -> Iterator[Any]:
    """The ceiling: random rows of a full buffer, with no plan and nothing written."""
    buffer, random = np.resize(data, (buffer_size, *data.shape[1:])), np.random.default_rng(0)
    while True:
        yield buffer[random.integers(buffer_size, size=batch_size)]


def rate(batches: Iterator[Any], batch_size: int) -> float:
    # What a peer has prefetched during the other's turn does not count.
    began = time.perf_counter()
    while time.perf_counter() < began + SECONDS / 3:
        next(batches)
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        next(batches)
        count += batch_size
    return count / elapsed
