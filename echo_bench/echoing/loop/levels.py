"""The two levels of `echo`: how a user's batches become rows, and rows become batches again."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.echoing.buffer import Buffer, Columns, Feed, rebatched
from echo_bench.echoing.copying import copied, pack, unpack
from echo_bench.echoing.loop.layout import Layout
from echo_bench.echoing.memory import size_of
from echo_bench.echoing.options import Options
from echo_bench.echoing.spill import DiskFull, Segment
from echo_bench.echoing.structure import PACKED, Structure, has_key
from echo_bench.errors import InputError

# The Python objects around a kept batch.
KEPT_BYTES = 512


class Examples:
    """A row is an example. `first` is the source's first batch.

    Attributes:
        rows: The rows of an echoed batch.
        batch_weight: The `weight` of the source's batches that make one of those.
    """

    weight, disk_full = int, False

    def __init__(self, first: Any, structure: Structure, options: Options) -> None:
        if options.spill and has_key(first, PACKED) and not options.whole_batches:
            raise InputError(
                "Mixed examples that are not collated cannot go to disk. Echo whole batches, or "
                'the collated arrays: leave out augment, and give layout="stacked".'
            )
        self._layout = Layout(first, structure.way(first))
        self.like, self.names = self._layout.flatten(first), self._layout.names
        self.first_size = len(self.like[0])
        self.rows = self.batch_weight = self.batch_size = options.batch_size or self.first_size
        self.row_bytes = size_of(self.like) // self.first_size

    def prepare(self, batch: Any, owned: bool = True, waits: bool = False) -> tuple[Columns, int]:
        """The rows and the examples of a batch, which may be ours, and may wait for its use."""
        columns = self._layout.flatten(copied(batch) if waits and not owned else batch)
        return columns, len(columns[0])

    def feed(self, reads: Iterator[Columns]) -> Feed:
        self._feed = Feed(reads)
        return self._feed

    def fits(self, batch: Any) -> bool:
        """Whether its examples can share rows with the first batch's."""
        with suppress(InputError):
            kinds = (
                [(x.shape[1:], x.dtype.kind in "SU" or x.dtype) for x in each]
                for each in (self.like, self._layout.flatten(batch))
            )
            return operator.eq(*kinds)
        return False

    def batch(self, columns: Columns) -> tuple[Any, int]:
        """The user's own kind of batch, and its size."""
        return self._layout.unflatten(columns), len(columns[0])

    def rest(self) -> Columns:
        """What was read, and is not yet in a row."""
        return self._feed.rest()

    def as_read(self, columns: Columns) -> Any:
        """Undoes `prepare`."""
        return self._layout.unflatten(columns)

    def saved(self, columns: Columns) -> Columns:
        """Rows as a state holds them."""
        return columns

    restored = saved


class Kept:
    """A whole batch of any class, as bytes. Each use unpickles its own copy, on its own device.

    Attributes:
        ready: A copy for the first use, if there is one already.
    """

    def __init__(self, batch: Any, size: int, store: Callable[[list[np.ndarray]], Any]) -> None:
        large: list[np.ndarray] = []
        packed = pack(batch, large)
        self.size, self.ready = size, None
        if isinstance(packed, tuple):
            self.copy, self.nbytes = partial(unpack, packed), KEPT_BYTES + size_of(batch)
        else:
            parts = [np.frombuffer(packed, np.uint8), *large]
            self.copy = partial(_unpacked, store(parts))
            self.nbytes = KEPT_BYTES + sum(map(len, parts))


class Batches:
    """A row is a whole batch.

    Attributes:
        segment_bytes: With `spill`, the size of one file.
        disk_full: Whether a batch had to stay in RAM, since this was last cleared.
    """

    rows = batch_weight = 1
    segment_bytes, disk_full = 0, False

    def __init__(self, first: Any, structure: Structure, options: Options) -> None:
        structure.check_length(first)
        self._length, self.like, self.names = structure.counter(first), _as_row(None), ["batch"]
        self.first_size = self.batch_size = self._length(first)
        self.row_bytes = Kept(first, 0, list).nbytes
        self._spill: Path | None = options.spill
        self._segment: Segment | None = None

    @staticmethod
    def weight(size: int) -> int:
        return min(size, 1)

    def prepare(self, batch: Any, owned: bool = True, waits: bool = False) -> tuple[Columns, int]:
        kept = Kept(batch, self._length(batch), self._store)
        kept.ready = batch if owned else kept.copy() if waits else None
        return [_as_row(kept)[0][: kept.size]], kept.size

    def feed(self, reads: Iterator[Columns]) -> Feed:
        return Feed(reads)

    def fits(self, batch: Any) -> bool:
        return True

    def batch(self, columns: Columns) -> tuple[Any, int]:
        kept = columns[0][0]
        ready, kept.ready = kept.ready, None
        return kept.copy() if ready is None else ready, kept.size

    def rest(self) -> Columns:
        return []

    def as_read(self, columns: Columns) -> Any:
        return columns[0][0].copy()

    def saved(self, columns: Columns) -> Columns:
        return [np.fromiter((kept.copy() for kept in columns[0]), object)]

    def restored(self, columns: Columns) -> Columns:
        return [np.fromiter((Kept(x, self._length(x), self._store) for x in columns[0]), object)]

    def _store(self, parts: list[np.ndarray]) -> Callable[[], list[np.ndarray]]:
        if self._spill:
            if not self._segment or self._segment.size > self.segment_bytes:
                self._segment = Segment(self._spill)
            try:
                return self._segment.add(parts)
            except DiskFull:
                self._segment, self.disk_full = None, True
        return partial(_copies, _copies(parts))


class Cut(Batches):
    """Whole batches, after the source's are cut to `batch_size`."""

    weight = int  # type: ignore[assignment]

    def __init__(self, first: Any, structure: Structure, options: Options) -> None:
        super().__init__(first, structure, options)
        examples = self._examples = Examples(first, structure, options)
        self.batch_weight = self.batch_size = examples.rows
        self.row_bytes = KEPT_BYTES + examples.row_bytes * examples.rows
        # What comes from the source is examples.
        vars(self).update({x: getattr(examples, x) for x in ("prepare", "fits", "rest", "as_read")})

    def feed(self, reads: Iterator[Columns]) -> Feed:
        examples = self._examples
        pieces = rebatched(
            examples.feed(reads), Buffer(examples.rows, examples.like, examples.names)
        )
        return Feed(_as_row(Kept(*examples.batch(x), self._store)) for x in pieces)


Level = Examples | Batches


def level_of(first: Any, structure: Structure, options: Options) -> Level:
    kind = Batches if options.untouched else Cut if options.whole_batches else Examples
    return kind(first, structure, options)


def _as_row(kept: Kept | None) -> Columns:
    return [np.fromiter([kept], object, 1)]


def _copies(parts: list[np.ndarray]) -> list[np.ndarray]:
    return [parts[0], *[part.copy() for part in parts[1:]]]


def _unpacked(parts: Callable[[], list[np.ndarray]]) -> Any:
    pickled, *large = parts()
    return unpack(pickled.data, large)
