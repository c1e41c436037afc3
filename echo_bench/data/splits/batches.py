"""A split that is an iterable of batches."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from echo_bench.data.batch import Batch, as_batch, count, pick
from echo_bench.data.splits.split import Chunks, Reading, Split
from echo_bench.errors import InputError


class Batches(Split):
    """An iterable of batches that starts again for each epoch. The order is its own.

    `marks` has the size of each batch of an epoch, by the epoch's seed, and whether that is all.
    """

    _foreign = True

    def __init__(self, restart: Callable[..., Iterable[Any]]) -> None:
        self.restart = restart
        parameters = inspect.signature(restart).parameters
        self.seeded, self._skips = "seed" in parameters, "skip_batches" in parameters

    def stream(self, reading: Reading) -> Chunks:
        return self._from(reading, 0, 0, 0)

    def one_pass(self, chunk_size: int, workers: int = 0) -> Iterator[Batch]:
        return filter(count, self._epoch(0))

    def _stream_before(self, reading: Reading, position: int) -> tuple[int, Chunks]:
        wanted = position * reading.shards + reading.shard if self.marks and self.repeatable else 0
        seen = 0
        for epoch in itertools.count():
            seed = _epoch_seed(reading, epoch)
            ends = seen + np.cumsum([0, *self.marks.get(f"batches {seed}", ())])
            if f"whole {seed}" not in self.marks or not seen < ends[-1] <= wanted:
                break
            seen = int(ends[-1])
        skipped = int(np.searchsorted(ends[1:], wanted)) if self._skips else 0
        seen = int(ends[skipped])
        own = len(range(reading.shard, seen, reading.shards))
        return own, self._from(reading, epoch, skipped, seen)

    def _from(self, reading: Reading, first_epoch: int, skipped: int, seen: int) -> Chunks:
        for epoch in itertools.count(first_epoch):
            before, seed = seen, _epoch_seed(reading, epoch)
            chunks, sizes = self._epoch(seed, skipped), self.marks.setdefault(f"batches {seed}", [])
            for number in itertools.count(skipped):
                with reading.on_clock():
                    if (chunk := next(chunks, None)) is None:
                        break
                sizes[number : number + 1] = [size := count(chunk)]
                first, seen = (reading.shard - seen) % reading.shards, seen + size
                if size:
                    yield pick(chunk, slice(first, None, reading.shards))
            if seen == before and not skipped:
                raise InputError(
                    "The training data gave no batches when it was started again. "
                    "Pass a function that makes a new iterator each time it is called."
                )
            self.marks[f"whole {seed}"], skipped = [], 0

    def _epoch(self, seed: int, skipped: int = 0) -> Iterator[Batch]:
        given = {"seed": seed} if self.seeded else {}
        given |= {"skip_batches": skipped} if self._skips else {}
        for batch in self.restart(**given):
            yield as_batch(batch)

    def _identity(self) -> Iterable[np.ndarray]:
        first = next(self.one_pass(1))
        return [first[name] for name in sorted(first)]


def _epoch_seed(reading: Reading, epoch: int) -> int:
    return int(np.random.default_rng([reading.seed, epoch]).integers(2**31))
