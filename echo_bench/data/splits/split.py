"""What every split gives: an endless shuffled stream, and one pass in order."""

import hashlib
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from echo_bench.data.dataset import Batch, as_batch, count, pick, stack
from echo_bench.errors import InputError

Chunks = Generator[Batch, None, None]
# Every read from storage happens inside one of these. Another stage gives its name as an argument.
OnClock = Callable[..., AbstractContextManager[object]]
# What reading has shown about where examples are. Merging two takes the larger of each number.
Marks = dict[str, list[int]]
_EXAMPLES_AT_ONCE = 16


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
    """Examples with one layout. They are `Indexed`, or else come only in sequence."""

    size: int | None = None
    # Whether every read crosses the network.
    streamed = False
    # Whether it is read from remote storage, with no local copy.
    in_place = False
    # A hash of every example that the data gave in a list. `fingerprint` covers only a sample.
    of_lists = ""
    # Whether reading runs a user's code, which may be random.
    _foreign = False

    def resume(self, reading: Reading, earlier: np.ndarray, start: int) -> Chunks:
        """The stream's examples at the rising positions `earlier`, then all from `start` on."""
        first, stream = self._stream_before(reading, int(earlier[0]) if len(earlier) else start)
        with closing(stream) as chunks:
            yield from select(chunks, earlier - first, start - first)

    def _stream_before(self, reading: Reading, position: int) -> tuple[int, Chunks]:
        """The latest place up to `position` that `marks` can start at, and the stream from it.

        A split defines this, or its own `resume`.
        """
        raise NotImplementedError

    @abstractmethod
    def one_part(self, part: int, parts: int, chunk_size: int, workers: int) -> Chunks:
        """One of `parts` disjoint shares of a pass."""

    def stream(self, reading: Reading) -> Chunks:
        """One shard's examples without end, in chunks, reshuffled each epoch."""
        return self.resume(reading, np.empty(0, int), 0)

    def one_pass(self, chunk_size: int, workers: int = 0) -> Chunks:
        """Every example once, in chunks of about `chunk_size`."""
        return self.one_part(0, 1, chunk_size, workers)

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


def dealt(chunks: Iterator[Batch], part: int, parts: int) -> Iterator[Batch]:
    """One part's examples, where all are dealt out to the parts in turn."""
    seen = 0
    for chunk in filter(count, chunks):
        yield pick(chunk, slice((part - seen) % parts, None, parts))
        seen += count(chunk)


class Batches(Split):
    """An iterable of batches that starts again for each epoch. The order is its own.

    `marks` has the size of each batch of an epoch, by the epoch's seed, and whether that is all.
    It may give single examples instead. Unless `single` says so, its first item tells.
    """

    _foreign = True

    def __init__(
        self,
        restart: Callable[..., Iterable[object]],
        finish: Callable[[Batch], Batch] = dict,
        single: bool | None = None,
    ) -> None:
        self.restart, self.finish, self.single = restart, finish, single
        parameters = inspect.signature(restart).parameters
        self.seeded, self._skips = "seed" in parameters, "skip_batches" in parameters

    def one_part(self, part: int, parts: int, chunk_size: int, workers: int) -> Chunks:
        yield from dealt(self._epoch(0), part, parts)

    def _stream_before(self, reading: Reading, position: int) -> tuple[int, Chunks]:
        skips = position and self.marks and self.repeatable
        wanted = position * reading.shards + reading.shard if skips else 0
        seen = 0
        for epoch in itertools.count():
            seed = epoch_seed(reading, epoch)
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
            before, seed = seen, epoch_seed(reading, epoch)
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
        items = map(as_batch, self.restart(**given))
        for first in itertools.islice(items, 1):
            if self.single is None:
                self.single = _is_example(first)
                self._skips &= not self.single
            every = itertools.chain([first], items)
            yield from in_batches(every, self.finish) if self.single else map(self.finish, every)

    def _identity(self) -> Iterable[np.ndarray]:
        first = next(self.one_pass(1))
        return [first[name] for name in sorted(first)]


def in_batches(examples: Iterable[object], finish: Callable[[Batch], Batch]) -> Iterator[Batch]:
    """Each example is copied at once, since a generator may fill the same arrays again."""
    rows = (finish({k: np.array([x]) for k, x in as_batch(each).items()}) for each in examples)
    while some := list(itertools.islice(rows, _EXAMPLES_AT_ONCE)):
        yield stack([{name: x[0] for name, x in each.items()} for each in some])


def _is_example(item: Batch) -> bool:
    """Whether its arrays lack a shared first axis."""
    axes = {x.shape[:1] for x in item.values()}
    return len(axes) > 1 or () in axes


def epoch_seed(reading: Reading, epoch: int) -> int:
    return int(np.random.default_rng([reading.seed, epoch]).integers(2**31))
