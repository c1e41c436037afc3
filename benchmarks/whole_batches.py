"""Batches a second of `echo` on whole batches, against a bare copy and against the disk.

python -m benchmarks.whole_batches    (needs Linux, 8 GB of RAM and 5 GB of temporary disk)
"""

import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rates import ROUNDS, rate
from echo_bench import echo

FACTOR = 4
BATCHES = {"128 x 32 x 32 x 3": (128, 32, 32, 3), "64 x 224 x 224 x 3": (64, 224, 224, 3)}
MEMORIES = (100_000_000, 2_000_000_000)


def bare_copy(batch: np.ndarray, memory: int) -> Iterator[np.ndarray]:
    kept = [batch.copy() for _ in range(memory // batch.nbytes)]
    for each in itertools.cycle(kept):
        # As in any loop, the last batch lives until the next is made, so they cannot share memory.
        last = each.copy()
        yield last


def in_order(batch: np.ndarray, memory: int, file: Path) -> Iterator[np.ndarray]:
    with file.open("wb") as written:
        written.writelines([batch.data] * (memory // batch.nbytes))
    while True:
        with file.open("rb", buffering=0) as opened:
            while opened.readinto((read := np.empty(batch.nbytes, np.uint8)).data):
                yield read


def full(batch: np.ndarray, memory: int, spill: str | None = None) -> Iterator[Any]:
    stream = echo(itertools.repeat(batch), FACTOR, memory=f"{memory}B", spill=spill)
    while stream.reads < 1.2 * len(batch) * memory / batch.nbytes:
        next(stream)
    return stream


def uncached_rate(batches: Iterator[Any], folder: str, count: int) -> float:
    """With the open files of this folder dropped from the system's cache first."""
    for link in Path("/proc/self/fd").iterdir():
        if os.path.realpath(link).startswith(folder):
            os.fsync(int(link.name))
            os.posix_fadvise(int(link.name), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    for _ in range(count):
        next(batches)
    return count / (time.perf_counter() - start)


def report(name: str, turns: list[list[float]]) -> None:
    """The two took turns, so that a change in the machine's speed hit both."""
    theirs, ours = np.array(turns).T
    print(f"{name}: {np.median(theirs):,.0f} a second, and echo {np.median(ours / theirs):.2f}")


def main() -> None:
    for name, shape in BATCHES.items():
        batch = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        for memory in MEMORIES:
            pair = bare_copy(batch, memory), full(batch, memory)
            report(f"{name}, {memory:,}", [[rate(x, 1) for x in pair] for _ in range(ROUNDS)])
            del pair
        with tempfile.TemporaryDirectory() as disk:
            pair = in_order(batch, memory, Path(disk, "file")), full(batch, memory, disk)
            report(f"{name}, spill", [[rate(x, 1) for x in pair] for _ in range(ROUNDS)])
            count = memory // 5 // batch.nbytes
            turns = [[uncached_rate(x, disk, count) for x in pair] for _ in range(ROUNDS)]
            report(f"{name}, spill, not cached", turns)


if __name__ == "__main__":
    main()
