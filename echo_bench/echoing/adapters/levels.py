"""The two levels of `echo`: how a user's batches become rows of the buffer, and batches again."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.echoing.adapters.layout import Layout
from echo_bench.echoing.adapters.structure import Structure
from echo_bench.echoing.buffer import Buffer, Columns, Feed, rebatched
from echo_bench.echoing.copying import copied
from echo_bench.echoing.memory import size_of


class Examples:
    """A row is an example. `first` is the source's first batch.

    Attributes:
        rows: The rows of an echoed batch.
        batch_weight: The `weight` of the source's batches that make one of those.
    """

    def __init__(self, first: Any, structure: Structure, batch_size: int | None) -> None:
        self._layout = Layout(first, structure.way(first))
        self._like = self._layout.flatten(first)
        self.length = self.weight = self._layout.length
        self.rows = self.batch_weight = self.batch_size = batch_size or self.length(first)
        self.row_bytes = size_of(self._like) // self.length(first)

    def buffer(self, capacity: int, spill: Path | None = None) -> Buffer:
        return Buffer(capacity, self._like, self._layout.names, spill)

    def feed(self, batches: Iterator[Any]) -> Feed:
        self._feed = Feed(map(self._layout.flatten, batches))
        return self._feed

    def batch(self, columns: Columns) -> tuple[Any, int]:
        """The user's own kind of batch, and its size."""
        return self._layout.unflatten(columns), len(columns[0])

    def pulled(self) -> int:
        """The examples that have been taken from the source."""
        return self._feed.pulled

    def examples(self, taken: int) -> int:
        """The examples in the first `taken` reads, which are all that have entered the buffer."""
        return taken

    def rest(self) -> list[Any]:
        """The examples taken from the source that are not yet in the buffer, as batches."""
        return [self._layout.unflatten(rest)] if (rest := self._feed.rest()) else []


class Batches:
    """A row is a whole batch, as a Python object. With a `batch_size`, batches are cut anew."""

    rows = 1

    def __init__(self, first: Any, structure: Structure, batch_size: int | None) -> None:
        self._cut = Examples(first, structure, batch_size) if batch_size else None
        self.length = self._cut.length if self._cut else structure.counter(first)
        structure.check_length(first)
        self._pulled = 0
        self.batch_weight = batch_size or 1
        self.batch_size = batch_size or self.length(first)
        self.row_bytes = size_of(first) * self.batch_size // self.length(first)

    def weight(self, batch: Any) -> int:
        return self.length(batch) if self._cut else min(self.length(batch), 1)

    def buffer(self, capacity: int, spill: Path | None = None) -> Buffer:
        return Buffer(capacity, _as_row(None), ["batch"])

    def feed(self, batches: Iterator[Any]) -> Feed:
        if cut := self._cut:
            pieces = rebatched(cut.feed(batches), cut.buffer(cut.rows))
            return Feed(_as_row(cut.batch(columns)[0]) for columns in pieces)
        return Feed(self._as_they_come(batches))

    def batch(self, columns: Columns) -> tuple[Any, int]:
        batch = copied(columns[0][0])
        return batch, self.length(batch)

    def pulled(self) -> int:
        return self._cut.pulled() if self._cut else self._pulled

    def examples(self, taken: int) -> int:
        return taken * self.batch_size

    def rest(self) -> list[Any]:
        return self._cut.rest() if self._cut else []

    def _as_they_come(self, batches: Iterator[Any]) -> Iterator[Columns]:
        for batch in batches:
            if size := self.length(batch):
                self._pulled += size
                yield _as_row(copied(batch))


def _as_row(batch: Any) -> Columns:
    return [np.fromiter([batch], object, 1)]
