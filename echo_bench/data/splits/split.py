"""What every kind of split gives: an endless shuffled stream, and one pass in order."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from echo_bench.data.batch import Batch, count, pick
from echo_bench.errors import InputError

Chunks = Generator[Batch, None, None]
# Every read from storage happens inside one of these. Another stage gives its name as an argument.
OnClock = Callable[..., AbstractContextManager[object]]
# What reading has shown about where examples are. Merging two takes the larger of each number.
Marks = dict[str, list[int]]


@dataclass(frozen=True)
class Reading:
    """How to read a stream. Only `seed`, `shard` and `shards` decide which examples come."""

    seed: int
    chunk_size: int
    shard: int = 0
    shards: int = 1
    workers: int = 0
    on_clock: OnClock = nullcontext


class Split(ABC):
    """Examples with one layout."""

    size: int | None = None
    # Whether every read crosses the network.
    streamed = False
    # What gives an example for an index, where there is such a thing.
    source: Any = None
    # Whether reading runs a user's code, which may be random.
    _foreign = False

    @abstractmethod
    def stream(self, reading: Reading) -> Chunks:
        """One shard's examples without end, in chunks, reshuffled each epoch."""

    @abstractmethod
    def one_pass(self, chunk_size: int, workers: int = 0) -> Iterator[Batch]:
        """Every example once, in chunks of about `chunk_size`."""

    def resume(self, reading: Reading, earlier: np.ndarray, start: int) -> Chunks:
        """The stream's examples at the rising positions `earlier`, then all from `start` on."""
        first, stream = self._stream_before(reading, int(earlier[0]) if len(earlier) else start)
        with closing(stream) as chunks:
            yield from select(chunks, earlier - first, start - first)

    def _stream_before(self, reading: Reading, position: int) -> tuple[int, Chunks]:
        """The latest place up to `position` that `marks` can start at, and the stream from it."""
        return 0, self.stream(reading)

    @property
    def in_place(self) -> bool:
        """Whether it is read from remote storage, with no local copy."""
        return getattr(self.source, "in_place", False)

    @cached_property
    def marks(self) -> Marks:
        """A checkpoint keeps these, so that a stream resumes without reading from its start."""
        return {}

    def add_marks(self, marks: Marks) -> None:
        for key, numbers in marks.items():
            pairs = itertools.zip_longest(self.marks.get(key, ()), numbers, fillvalue=-1)
            self.marks[key] = list(map(max, pairs))

    def prepare(self, workers: int) -> None:  # noqa: B027
        """Starts whatever reading with so many workers needs, before any clock runs."""

    def one_part(self, part: int, parts: int, chunk_size: int, workers: int) -> Iterator[Batch]:
        """One of `parts` disjoint shares of a pass."""
        seen = 0
        for chunk in self.one_pass(chunk_size, workers):
            yield pick(chunk, slice((part - seen) % parts, None, parts))
            seen += count(chunk)

    def _identity(self) -> Iterable[np.ndarray]:
        """The values that stand for this split in its fingerprint."""
        return self.sample.values()

    @cached_property
    def sample(self) -> Batch:
        """A batch of one example."""
        for chunk in self.one_pass(1):
            return {name: values[:1].copy() for name, values in chunk.items()}
        raise InputError("it holds no examples.")

    @cached_property
    def repeatable(self) -> bool:
        """Whether reading again gives the same examples."""
        return not self._foreign or self._digest == self._hash(self._identity())

    def fingerprint(self) -> str:
        """A hash of the layout, and of the values unless they change from read to read."""
        return self._digest if self.repeatable else self._hash(())

    @cached_property
    def _digest(self) -> str:
        return self._hash(self._identity())

    def _hash(self, arrays: Iterable[np.ndarray]) -> str:
        layout = sorted((name, x.shape, x.dtype.name) for name, x in self.sample.items())
        digest = hashlib.sha256(repr((self.size, layout)).encode())
        for values in arrays:
            digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()[:16]


def select(chunks: Iterator[Batch], earlier: np.ndarray, start: int) -> Iterator[Batch]:
    """The examples at the positions `earlier`, and all from the position `start` on."""
    seen = 0
    for chunk in chunks:
        first, seen = seen, seen + count(chunk)
        low, high = np.searchsorted(earlier, (first, seen))
        if high > low:
            yield pick(chunk, earlier[low:high] - first)
        if seen > start:
            yield pick(chunk, slice(max(start - first, 0), None))
