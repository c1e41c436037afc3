"""The split whose examples can be read by their index, and sources that read many at once."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, Protocol, runtime_checkable

import numpy as np

from echo_bench.data import processes
from echo_bench.data.dataset import Batch, as_batch, count, stack
from echo_bench.data.splits.split import Chunks, Reading, Split, select
from echo_bench.data.splits.stored import Chunking

_FINGERPRINT_SAMPLE = 16
_SHUFFLED_AT_ONCE = 1 << 20
_BYTES_AT_ONCE = 1 << 24


@runtime_checkable
class Source(Protocol):
    """Examples by their index."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


class Gathering(ABC):
    """An indexable source that gives many examples in one gather, as those in memory do."""

    size: int
    # This many neighbours stay together in an epoch's order.
    block = 1

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Batch:
        return {name: values[0] for name, values in self.take(np.array([index])).items()}

    @abstractmethod
    def take(self, rows: np.ndarray) -> Batch:
        """The examples with these indices."""

    def identity(self, rows: np.ndarray) -> Iterable[np.ndarray]:
        """What stands for these examples in a fingerprint, unless the data's own covers them."""
        return ()


class Arrays(Gathering):
    """A dict of arrays, which may be memory maps."""

    def __init__(self, arrays: Batch, block: int = 1) -> None:
        self.arrays, self.block, self.size = arrays, block, count(arrays)
        self.labels_in_memory = arrays.get("label")

    def take(self, rows: np.ndarray) -> Batch:
        return {name: values.take(rows, axis=0) for name, values in self.arrays.items()}

    def identity(self, rows: np.ndarray) -> Iterable[np.ndarray]:
        every = np.array_equal(rows, np.arange(self.size))
        for _, values in sorted(self.arrays.items()):
            parts = np.array_split(values if every else rows, values.nbytes // _BYTES_AT_ONCE + 1)
            yield from parts if every else (values.take(part, axis=0) for part in parts)


class InBlocks(dict[str, np.ndarray]):
    """A dict of arrays whose examples are to be read in blocks of neighbours."""

    def __init__(self, arrays: Batch, block: int) -> None:
        super().__init__(arrays)
        self.block = block


class Decoding(ABC):
    """An indexable source whose decoding can go to other processes."""

    @abstractmethod
    def task(self, indices: np.ndarray) -> Callable[[], Batch]:
        """Fetches these examples, and returns what decodes them. That must pickle."""


class Indexed(Split):
    """The examples of an indexable source, or those at `rows`. Their order is known beforehand.

    With a `block`, they are shuffled as arrays are, so many neighbours at a time. A store too
    large to keep is shuffled by its chunks. Otherwise any place of their stream can be looked up.
    """

    size: int

    def __init__(self, source: Any, rows: np.ndarray | None = None, block: int = 0) -> None:
        self.source, self.rows, self.gathers = source, rows, isinstance(source, Gathering)
        self.size = len(source if rows is None else rows)
        self.block = source.block if self.gathers else block
        self.in_place = getattr(source, "in_place", False)
        found = getattr(source, "chunking", None)
        large = isinstance(found, Chunking) and len(source) > found.rows * found.mixed
        self._chunking: Chunking | None = found if large else None
        self._foreign = not isinstance(source, Gathering | Decoding)

    def subset(self, rows: np.ndarray) -> "Indexed":
        part = Indexed(self.source, self._in_source(rows), self.block)
        part.streamed = self.streamed
        return part

    def labels(self) -> np.ndarray | None:
        """Each example's `label`, where that is known without reading the examples."""
        found = getattr(self.source, "labels_in_memory", None)
        return found if found is None or self.rows is None else found[self.rows]

    def prepare(self, workers: int) -> None:
        if isinstance(self.source, Decoding):
            processes.start(workers)

    def take(self, rows: np.ndarray, workers: int = 0) -> Batch:
        """The examples with these indices, in one of so many threads."""
        rows = self._in_source(rows)
        if isinstance(self.source, Decoding):
            return processes.call(workers, self.source.task(rows))
        if self.gathers:
            return self.source.take(rows)
        return stack([as_batch(self.source[row]) for row in rows.tolist()])

    def order(self, reading: Reading) -> Iterator[np.ndarray]:
        """The indices of one shard's stream, in parts of any size."""
        if self._chunking:
            return self._by_chunks(self._chunking, reading)
        return self._in_blocks(reading) if self.block else self._at(reading, np.empty(0, int), 0)

    def resume(self, reading: Reading, earlier: np.ndarray, start: int) -> Chunks:
        if not (self.block or self._chunking):
            return self._chunks(self._at(reading, earlier, start), reading)
        chosen = select(({"row": rows} for rows in self.order(reading)), earlier, start)
        return self._chunks((x["row"] for x in chosen), reading)

    def one_part(self, part: int, parts: int, chunk_size: int, workers: int) -> Chunks:
        step = chunk_size * parts
        starts = range(part, self.size, step)
        rows = (np.arange(at, min(at + step, self.size), parts) for at in starts)
        return self._chunks(rows, Reading(0, chunk_size, workers=workers))

    def pieces(self, parts: Iterable[np.ndarray], reading: Reading) -> Iterator[np.ndarray]:
        """Indices, cut into what is read at a time."""
        # A thread's task is a few examples, since a handover costs more than a small read.
        few = max(1, min(32, reading.chunk_size // max(reading.workers, 1)))
        size = reading.chunk_size if self.block else few
        return (rows[at : at + size] for rows in parts for at in range(0, len(rows), size))

    def read(
        self, pieces: Iterator[np.ndarray], reading: Reading
    ) -> Generator[tuple[np.ndarray, Batch], None, None]:
        """Each piece of indices with its examples."""

        def read(rows: np.ndarray) -> tuple[np.ndarray, Batch]:
            with reading.on_clock():
                return rows, self.take(rows, reading.workers) if len(rows) else {}

        # Threads hide a network's latency, and only slow a gather from memory.
        threads = 0 if self.gathers and not self.streamed else reading.workers
        return processes.in_threads(read, pieces, threads)

    def _in_source(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.rows is None else self.rows[rows]

    def _chunks(self, parts: Iterable[np.ndarray], reading: Reading) -> Chunks:
        with closing(self.read(self.pieces(parts, reading), reading)) as read:
            yield from (chunk for _, chunk in read)

    def _at(self, reading: Reading, earlier: np.ndarray, start: int) -> Iterator[np.ndarray]:
        order, size = shuffled(range(self.size), reading), reading.chunk_size
        later = (np.arange(at, at + size) for at in itertools.count(start, size))
        for places in self.pieces(itertools.chain([earlier], later), reading):
            yield np.array([order[at] for at in places.tolist()])

    def _in_blocks(self, reading: Reading) -> Iterator[np.ndarray]:
        # A permutation of all rows would take 8 bytes each. Every n-th block is a part that spans
        # all the data, and parts are shuffled one at a time.
        blocks, seen = -(-self.size // self.block), 0
        parts = -(-self.size // _SHUFFLED_AT_ONCE)
        for epoch in itertools.count():
            random = np.random.default_rng([reading.seed, epoch])
            for part in random.permutation(parts):
                order = random.permutation(np.arange(part, blocks, parts))
                own = order[(reading.shard - seen) % reading.shards :: reading.shards]
                rows = (own[:, None] * self.block + np.arange(self.block)).ravel()
                yield rows[rows < self.size]
                seen += len(order)

    def _by_chunks(self, chunking: Chunking, reading: Reading) -> Iterator[np.ndarray]:
        rows = self._in_source(np.arange(self.size))
        for epoch in itertools.count():
            own = slice((reading.shard + epoch) % reading.shards, None, reading.shards)
            yield chunking.order(rows, np.random.default_rng([reading.seed, epoch]), own)

    def _identity(self) -> Iterable[np.ndarray]:
        if self.gathers:
            yield from self.source.identity(self._in_source(np.arange(self.size)))
            return
        for index in np.unique(np.linspace(0, self.size - 1, _FINGERPRINT_SAMPLE, dtype=int)):
            yield from (values for _, values in sorted(self.take(index[None]).items()))


def shuffled(indices: range, reading: Reading) -> Sequence[int]:
    """One shard's endless order of these, which can be looked up at any position."""
    # Grain imports JAX, which the processes that decode have no need of.
    import grain

    # `.shuffle(seed)` would make seed 0's second epoch equal to seed 1's first.
    order = grain.MapDataset.range(indices.start, indices.stop).seed(reading.seed).shuffle()
    return order.repeat()[reading.shard :: reading.shards]
