"""Reads the three kinds of split, as an endless shuffled stream or as one pass in order."""

import hashlib
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from echo_bench.data import processes
from echo_bench.data.batch import Batch, as_batch, count, pick, stack
from echo_bench.data.threads import in_threads
from echo_bench.errors import InputError

if TYPE_CHECKING:
    import grain

Chunks = Generator[Batch, None, None]
# Every read from storage happens inside one of these. Another stage gives its name as an argument.
OnClock = Callable[..., AbstractContextManager[object]]
# What reading has shown about where examples are. Merging two takes the larger of each number.
Marks = dict[str, list[int]]
_FINGERPRINT_SAMPLE = 16
_SHUFFLED_AT_ONCE = 1 << 20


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
            yield from _select(chunks, earlier - first, start - first)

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
        chosen = _select(({"row": rows} for rows in self.order(reading)), earlier, start)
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


class Batches(Split):
    """An iterable of batches that starts again for each epoch. The order is its own.

    `marks` has the size of each batch of an epoch, by the epoch's seed, and whether that is all.
    """

    _foreign = True

    def __init__(self, restart: Callable[..., Iterable[Any]]) -> None:
        self._restart = restart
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
        for batch in self._restart(**given):
            yield as_batch(batch)

    def _identity(self) -> Iterable[np.ndarray]:
        first = next(self.one_pass(1))
        return [first[name] for name in sorted(first)]


def as_split(source: Any) -> Split:
    """Wraps any of the forms that `Data` accepts."""
    if isinstance(source, Split):
        return source
    pair = isinstance(source, tuple) and len(source) == 2
    if isinstance(source, Mapping) or pair:
        return Arrays(as_batch(source), source.block if isinstance(source, InBlocks) else 1)
    if isinstance(source, str | bytes | np.ndarray):
        raise InputError(f"it is a bare {type(source).__name__}. Give a dict or a pair of arrays.")
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and _has_length(source):
        return Indexable(source)
    if isinstance(source, Iterator):
        raise InputError(
            "it is an iterator, which can be read only once. Pass the function that makes it."
        )
    if isinstance(source, Iterable):
        return Batches(lambda: source)
    if callable(source):
        return Batches(source)
    raise InputError(
        f"it is a {type(source).__name__}. Give arrays, an indexable source or batches."
    )


def shuffled(indices: range, reading: Reading) -> "grain.MapDataset":
    """One shard's endless order of these, which can be looked up at any position."""
    # Grain imports JAX, which the processes that decode have no need of.
    import grain

    # `.shuffle(seed)` would make seed 0's second epoch equal to seed 1's first.
    order = grain.MapDataset.range(indices.start, indices.stop).seed(reading.seed).shuffle()
    return order.repeat()[reading.shard :: reading.shards]


def _epoch_seed(reading: Reading, epoch: int) -> int:
    return int(np.random.default_rng([reading.seed, epoch]).integers(2**31))


def _select(chunks: Iterator[Batch], earlier: np.ndarray, start: int) -> Iterator[Batch]:
    """The examples at the positions `earlier`, and all from the position `start` on."""
    seen = 0
    for chunk in chunks:
        first, seen = seen, seen + count(chunk)
        low, high = np.searchsorted(earlier, (first, seen))
        if high > low:
            yield pick(chunk, earlier[low:high] - first)
        if seen > start:
            yield pick(chunk, slice(max(start - first, 0), None))


def _task_size(chunk_size: int, workers: int) -> int:
    """A thread's task is a few examples, since a handover costs more than a small read."""
    return max(1, min(32, chunk_size // max(workers, 1)))


def _has_length(source: Any) -> bool:
    try:
        len(source)
    except (TypeError, NotImplementedError):
        return False
    return True
