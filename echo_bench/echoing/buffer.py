"""The data: preallocated rows that a source fills and batches are gathered from."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from echo_bench.errors import InputError

Columns = list[np.ndarray]


class Feed:
    """Hands out a source's examples in any amounts.

    It asks for a chunk only once the last is used up, so the source may reuse its arrays.
    """

    def __init__(self, chunks: Iterable[Columns]) -> None:
        self.pulled = 0
        self.taken = 0
        self._chunks = iter(chunks)
        self._chunk: Columns = []

    def take(self, count: int) -> Iterator[Columns]:
        """Views of the next `count` examples, or of fewer if the source ends."""
        stop = self.taken + count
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
    """`capacity` rows of examples shaped like those of `like`."""

    def __init__(self, capacity: int, like: Columns, names: Sequence[str]) -> None:
        self._names = names
        self.columns = [np.zeros((capacity, *x.shape[1:]), _stored_type(x)) for x in like]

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
                column[target] = values
            done += len(target)
        return done == len(rows)

    def gather(self, rows: np.ndarray) -> Columns:
        return [column.take(rows, axis=0) for column in self.columns]


def rebatch(chunks: Iterator[Columns], size: int, names: list[str]) -> Iterator[Columns]:
    """The same examples in new arrays of `size`; the last may be short."""
    if (first := next(chunks, None)) is None:
        return
    yield from rebatched(Feed(itertools.chain([first], chunks)), Buffer(size, first, names))


def rebatched(feed: Feed, buffer: Buffer) -> Iterator[Columns]:
    """A feed's examples, a buffer at a time."""
    rows = np.arange(size := len(buffer.columns[0]))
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
