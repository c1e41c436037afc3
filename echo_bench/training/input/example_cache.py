"""The `cache` arm: the baseline's examples, of which the first few to be read stay in memory."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echo_bench.data.batch import Batch, count
from echo_bench.data.splits import Batches, Chunks, Indexed, Reading, Split
from echo_bench.echoing.buffer import empty_column
from echo_bench.errors import InputError

_ABSENT = -1


def check_cacheable(split: Split) -> None:
    """Refuses data of which a cache could not give the batches that `none` gets."""
    if not split.repeatable:
        raise InputError(
            "The arm cache needs training data that is the same at every reading. Move random "
            "transforms into `augment`, and give arrays or an indexable source."
        )
    if not isinstance(split, Indexed) and not (isinstance(split, Batches) and not split.seeded):
        raise InputError(
            "The arm cache must know which example comes next without reading it, and this "
            "training data shuffles itself. Give arrays or an indexable source, or drop the arm."
        )


def cached(
    split: Split, reading: Reading, memory: int, spill: Path | None = None
) -> "ByIndex | WholePass":
    if isinstance(split, Indexed):
        return ByIndex(split, reading, memory, spill)
    return WholePass(split, reading, memory)


def pieces_around(
    split: Indexed, reading: Reading, start: int
) -> tuple[Iterator[np.ndarray], Iterator[np.ndarray]]:
    """The indices of a shard's stream before the position `start`, and then those from it on."""
    pieces, cut = split.pieces(split.order(reading), reading), []

    def before() -> Iterator[np.ndarray]:
        left = start
        while left > 0:
            rows = next(pieces)
            cut.extend([rows[left:]] if left < len(rows) else [])
            yield rows[:left]
            left -= len(rows)

    return before(), itertools.chain(cut, pieces)


class _Lookup(NamedTuple):
    """Neighbours in the stream: their `rows` in the data, and their `slots` in memory, if any."""

    rows: np.ndarray
    slots: np.ndarray
    read: np.ndarray


class ByIndex:
    """One shard's stream. What is kept follows from the order alone, so reads can run ahead."""

    def __init__(self, split: Indexed, reading: Reading, memory: int, spill: Path | None) -> None:
        self._split, self._reading, self._kept = split, reading, 0
        self._room = min(memory, split.size)
        self._slot_of_row = np.full(split.size, _ABSENT)
        self._memory = {k: empty_column(self._room, x, spill) for k, x in split.sample.items()}
        # Where the latest chunk starts in the stream, and the reads before each of its places.
        self._start, self._reads = 0, np.zeros(1, int)

    def reads(self, taken: int) -> int:
        """The reads from storage for the first `taken` examples, which end in the latest chunk."""
        return int(self._reads[taken - self._start])

    def resume(self, earlier: np.ndarray, start: int) -> Chunks:
        """As `Split.resume`. What was kept by `start` is read again now, and not counted."""
        before, order = pieces_around(self._split, self._reading, start)
        remembered = [np.empty(0, int)]
        for rows in before:
            low, high = np.searchsorted(earlier, (self._start, self._start + len(rows)))
            remembered.append(rows[earlier[low:high] - self._start])
            self._start += len(rows)
            self._reads += np.count_nonzero(self._look_up(rows).read)
        kept = np.flatnonzero(self._slot_of_row != _ABSENT)
        for rows, chunk in self._split.read(
            self._split.pieces([kept], self._reading), self._reading
        ):
            self._keep(self._slot_of_row[rows], chunk)
        return self._chunks(np.concatenate(remembered), order)

    def _chunks(self, remembered: np.ndarray, order: Iterator[np.ndarray]) -> Chunks:
        split, reading = self._split, self._reading
        for _, chunk in split.read(split.pieces([remembered], reading), reading):
            yield chunk
        ahead, lookups = itertools.tee(map(self._look_up, order))
        with closing(split.read((x.rows[x.read] for x in ahead), reading)) as fetched:
            for lookup, (_, new) in zip(lookups, fetched, strict=True):
                self._start += len(self._reads) - 1
                self._reads = self._reads[-1] + np.append(0, lookup.read.cumsum())
                self._keep(lookup.slots[lookup.read], new)
                yield new if lookup.read.all() else self._joined(lookup, new)

    def _look_up(self, rows: np.ndarray) -> _Lookup:
        """Gives free slots to new rows. A piece that spans two epochs may hold a row twice."""
        read = self._slot_of_row[rows] == _ABSENT
        if self._kept < self._room and read.any():
            absent = np.flatnonzero(read)
            firsts = np.sort(absent[np.unique(rows[absent], return_index=True)[1]])
            admitted = firsts[: self._room - self._kept]
            self._slot_of_row[rows[admitted]] = self._kept + np.arange(len(admitted))
            self._kept += len(admitted)
            read = self._slot_of_row[rows] == _ABSENT
            read[admitted] = True
        return _Lookup(rows, self._slot_of_row[rows], read)

    def _keep(self, slots: np.ndarray, chunk: Batch) -> None:
        admitted = slots != _ABSENT
        for name, values in chunk.items():
            self._memory[name][slots[admitted]] = values[admitted]

    def _joined(self, lookup: _Lookup, new: Batch) -> Batch:
        chunk = {k: x.take(lookup.slots.clip(min=0), axis=0) for k, x in self._memory.items()}
        for name, values in new.items():
            chunk[name][lookup.read] = values
        return chunk


class WholePass:
    """An iterable cannot skip an example, so its first pass is kept whole or not at all."""

    def __init__(self, split: Split, reading: Reading, memory: int) -> None:
        self._split, self._reading, self._room = split, reading, memory
        self._kept: list[Batch] = []
        self._size: int | None = None

    def reads(self, taken: int) -> int:
        if not self._kept or self._size is None:
            return taken
        return min(taken, len(range(self._reading.shard, self._size, self._reading.shards)))

    def resume(self, earlier: np.ndarray, start: int) -> Chunks:
        return Batches(self._one_pass).resume(self._reading, earlier, start)

    def _one_pass(self) -> Iterator[Batch]:
        if self._size is not None:
            yield from self._kept or self._split.one_pass(self._reading.chunk_size)
            return
        size = 0
        for chunk in self._split.one_pass(self._reading.chunk_size):
            size += count(chunk)
            # The source may reuse its arrays.
            self._kept.append({name: values.copy() for name, values in chunk.items()})
            if size > self._room:
                self._kept.clear()
            yield chunk
        self._size = size
