"""Splits whose examples can be read by their index: arrays, and indexable sources."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from echo_bench.data import processes
from echo_bench.data.batch import Batch, as_batch, count, stack
from echo_bench.data.splits.split import Chunks, Reading, Split, select
from echo_bench.data.threads import in_threads

if TYPE_CHECKING:
    import grain

_FINGERPRINT_SAMPLE = 16
_SHUFFLED_AT_ONCE = 1 << 20


class Indexed(Split):
    """Examples whose order is known before they are read."""

    size: int

    @abstractmethod
    def take(self, rows: np.ndarray) -> Batch:
        """The examples with these indices."""

    def take_among(self, rows: np.ndarray, workers: int) -> Batch:
        """`take`, in one of so many threads."""
        return self.take(rows)

    @abstractmethod
    def order(self, reading: Reading) -> Iterator[np.ndarray]:
        """The indices of one shard's stream, in parts of any size."""

    @abstractmethod
    def _tasks(self, reading: Reading) -> tuple[int, int]:
        """How many examples to read at a time, and in how many threads."""

    def stream(self, reading: Reading) -> Chunks:
        return self.resume(reading, np.empty(0, int), 0)

    def pieces(self, parts: Iterable[np.ndarray], reading: Reading) -> Iterator[np.ndarray]:
        """Indices, cut into what is read at a time."""
        size, _ = self._tasks(reading)
        return (rows[at : at + size] for rows in parts for at in range(0, len(rows), size))

    def read(
        self, pieces: Iterator[np.ndarray], reading: Reading
    ) -> Generator[tuple[np.ndarray, Batch], None, None]:
        """Each piece of indices with its examples."""

        def read(rows: np.ndarray) -> tuple[np.ndarray, Batch]:
            with reading.on_clock():
                return rows, self.take_among(rows, reading.workers) if len(rows) else {}

        return in_threads(read, pieces, self._tasks(reading)[1])

    def _chunks(self, pieces: Iterator[np.ndarray], reading: Reading) -> Chunks:
        with closing(self.read(pieces, reading)) as read:
            yield from (chunk for _, chunk in read)


class Gathered(Indexed):
    """Examples that are read a chunk at a time by one gather, such as those in memory."""

    # This many neighbours stay together in an epoch's order.
    block = 1

    def resume(self, reading: Reading, earlier: np.ndarray, start: int) -> Chunks:
        chosen = select(({"row": rows} for rows in self.order(reading)), earlier, start)
        return self._chunks(self.pieces((x["row"] for x in chosen), reading), reading)

    def _tasks(self, reading: Reading) -> tuple[int, int]:
        # Threads hide a network's latency, and only slow a gather from memory.
        return reading.chunk_size, reading.workers if self.streamed else 0

    def one_pass(self, chunk_size: int, workers: int = 0) -> Iterator[Batch]:
        for start in range(0, self.size, chunk_size):
            yield self.take(np.arange(start, min(start + chunk_size, self.size)))

    def order(self, reading: Reading) -> Iterator[np.ndarray]:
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


class InBlocks(dict[str, np.ndarray]):
    """A dict of arrays whose examples are to be read in blocks of neighbours."""

    def __init__(self, arrays: Batch, block: int) -> None:
        super().__init__(arrays)
        self.block = block


class Arrays(Gathered):
    """A dict of arrays."""

    def __init__(self, arrays: Batch, block: int = 1) -> None:
        self.arrays = arrays
        self.block = block
        self.size = count(arrays)

    def subset(self, indices: np.ndarray) -> "Arrays":
        return Arrays(self.take(indices))

    def take(self, rows: np.ndarray) -> Batch:
        return {name: values.take(rows, axis=0) for name, values in self.arrays.items()}

    def _identity(self) -> Iterable[np.ndarray]:
        return [self.arrays[name] for name in sorted(self.arrays)]


class Decoding(ABC):
    """An indexable source whose decoding can go to other processes."""

    @abstractmethod
    def task(self, indices: np.ndarray) -> Callable[[], Batch]:
        """Fetches these examples, and returns what decodes them. That must pickle."""


class Indexable(Indexed):
    """A source that reads and decodes one example a call. Threads call it in parallel."""

    _foreign = True

    def __init__(self, source: Any, indices: np.ndarray | None = None) -> None:
        self.source = source
        self._indices = indices
        self.size = len(source if indices is None else indices)

    def subset(self, indices: np.ndarray) -> "Indexable":
        return Indexable(self.source, indices if self._indices is None else self._indices[indices])

    def order(self, reading: Reading) -> Iterator[np.ndarray]:
        order, size = shuffled(range(self.size), reading), reading.chunk_size
        for start in itertools.count(0, size):
            yield np.array([order[at] for at in range(start, start + size)])

    def resume(self, reading: Reading, earlier: np.ndarray, start: int) -> Chunks:
        order, size = shuffled(range(self.size), reading), self._tasks(reading)[0]
        later = (np.arange(at, at + size) for at in itertools.count(start, size))
        places = itertools.chain(self.pieces([earlier], reading), later)
        pieces = (np.array([order[at] for at in each.tolist()]) for each in places)
        return self._chunks(pieces, reading)

    def one_part(self, part: int, parts: int, chunk_size: int, workers: int) -> Iterator[Batch]:
        reading = Reading(0, chunk_size, workers=workers)
        pieces = self.pieces([np.arange(part, self.size, parts)], reading)
        return self._chunks(pieces, reading)

    def one_pass(self, chunk_size: int, workers: int = 0) -> Iterator[Batch]:
        return self.one_part(0, 1, chunk_size, workers)

    def prepare(self, workers: int) -> None:
        if isinstance(self.source, Decoding):
            processes.start(workers)

    def take(self, rows: np.ndarray) -> Batch:
        return stack([self._read(row) for row in rows])

    def take_among(self, rows: np.ndarray, workers: int) -> Batch:
        if not isinstance(self.source, Decoding):
            return self.take(rows)
        task = self.source.task(rows if self._indices is None else self._indices[rows])
        return processes.call(workers, task)

    def _tasks(self, reading: Reading) -> tuple[int, int]:
        return _task_size(reading.chunk_size, reading.workers), reading.workers

    def _read(self, index: int) -> Batch:
        return as_batch(self.source[int(index if self._indices is None else self._indices[index])])

    def _identity(self) -> Iterable[np.ndarray]:
        for index in np.unique(np.linspace(0, self.size - 1, _FINGERPRINT_SAMPLE, dtype=int)):
            example = self._read(index)
            yield from (example[name] for name in sorted(example))


def shuffled(indices: range, reading: Reading) -> "grain.MapDataset":
    """One shard's endless order of these, which can be looked up at any position."""
    # Grain imports JAX, which the processes that decode have no need of.
    import grain

    # `.shuffle(seed)` would make seed 0's second epoch equal to seed 1's first.
    order = grain.MapDataset.range(indices.start, indices.stop).seed(reading.seed).shuffle()
    return order.repeat()[reading.shard :: reading.shards]


def _task_size(chunk_size: int, workers: int) -> int:
    """A thread's task is a few examples, since a handover costs more than a small read."""
    return max(1, min(32, chunk_size // max(workers, 1)))
