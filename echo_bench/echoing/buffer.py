"""The data: preallocated rows that a source fills and batches are gathered from."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.echoing.spill import DiskColumn
from echo_bench.errors import InputError

Columns = list[np.ndarray]
_FIRST_OBJECTS = 1 << 16


class Feed:
    """Hands out a source's examples in any amounts.

    It asks for a chunk only once the last is used up, so the source may reuse its arrays.
    """

    def __init__(self, chunks: Iterable[Columns]) -> None:
        self.pulled = 0
        self.taken = 0
        self._chunks = iter(chunks)
        self._chunk: Columns = []
        self._earlier: list[Columns] = []

    def available(self, count: int) -> int:
        """How many of the next `count` examples there are. The next `take` must be of that many."""
        while self.pulled - self.taken < count:
            # The source may reuse its arrays.
            if rest := self.rest():
                self._earlier.append([column.copy() for column in rest])
            self._chunk = next(self._chunks, [])
            if not self._chunk:
                break
            self.pulled += len(self._chunk[0])
        return min(count, self.pulled - self.taken)

    def take(self, count: int) -> Iterator[Columns]:
        """Views of the next `count` examples, or of fewer if the source ends."""
        stop = self.taken + count
        while self._earlier:
            self.taken += len(self._earlier[0][0])
            yield self._earlier.pop(0)
        while self.taken < stop:
            if self.taken == self.pulled:
                self._chunk = next(self._chunks, [])
                if not self._chunk:
                    return
                self.pulled += len(self._chunk[0])
                continue
            start = len(self._chunk[0]) - (self.pulled - self.taken)
            size = min(stop, self.pulled) - self.taken
            self.taken += size
            yield [column[start : start + size] for column in self._chunk]

    def rest(self) -> Columns:
        """What has been pulled from the source but not taken, if anything."""
        left = self.pulled - self.taken
        return [column[-left:] for column in self._chunk] if left else []


class Buffer:
    """`capacity` rows of examples shaped like those of `like`, in RAM or in the folder `spill`."""

    def __init__(
        self, capacity: int, like: Columns, names: Sequence[str], spill: Path | None = None
    ) -> None:
        self.capacity, self._names = capacity, names
        self.columns = [empty_column(capacity, x, spill) for x in like]

    def fill(self, rows: np.ndarray, feed: Feed) -> bool:
        """Writes the next reads to `rows`. False means that the source ended first."""
        done = 0
        for piece in feed.take(len(rows)):
            target = rows[done : done + len(piece[0])]
            for name, column, values in zip(self._names, self.columns, piece, strict=True):
                if values.shape[1:] != column.shape[1:] or _stored_type(values) != column.dtype:
                    raise InputError(
                        f"The examples of {name} changed from {_kind(column)} to {_kind(values)}. "
                        "Examples are mixed across batches, so pad or cast them to one shape and "
                        "type, or echo whole batches."
                    )
                if len(column) < self.capacity and (top := target.max(initial=0)) >= len(column):
                    column.resize((min(2 * top, self.capacity), *column.shape[1:]), refcheck=False)
                column[target] = values
            done += len(target)
        return done == len(rows)

    def gather(self, rows: np.ndarray) -> Columns:
        return [column.take(rows, axis=0) for column in self.columns]

    def close(self) -> None:
        """Frees the rows now, whoever still holds the buffer."""
        self.columns = []


def empty_column(capacity: int, like: np.ndarray, spill: Path | None = None) -> Any:
    """Numbers take RAM only once they are written. Python objects stay in RAM, and start few."""
    if (dtype := _stored_type(like)).hasobject:
        return np.zeros((min(capacity, _FIRST_OBJECTS), *like.shape[1:]), dtype)
    shape = (capacity, *like.shape[1:])
    return DiskColumn(shape, dtype, spill) if spill else np.zeros(shape, dtype)


def rebatch(chunks: Iterator[Columns], size: int, names: list[str]) -> Iterator[Columns]:
    """The same examples in new arrays of `size`; the last may be short."""
    if (first := next(chunks, None)) is None:
        return
    yield from rebatched(Feed(itertools.chain([first], chunks)), Buffer(size, first, names))


def rebatched(feed: Feed, buffer: Buffer) -> Iterator[Columns]:
    """A feed's examples, a buffer at a time."""
    rows = np.arange(size := buffer.capacity)
    while buffer.fill(rows, feed):
        yield buffer.gather(rows)
    if feed.taken % size:
        yield buffer.gather(rows[: feed.taken % size])


def row_bytes(columns: Iterable[np.ndarray]) -> int:
    """The size of one example."""
    return sum(column[:1].nbytes for column in columns)


def _kind(values: np.ndarray) -> str:
    return f"{values.dtype}{list(values.shape[1:])}"


def _stored_type(values: np.ndarray) -> np.dtype:
    # A column of fixed-width strings would cut off the longer strings of later batches.
    return np.dtype(object) if values.dtype.kind in "SU" else values.dtype
