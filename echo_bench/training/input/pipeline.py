"""The trainer's input: each data shard is read, echoed and batched."""

import copy
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.splits import Indexed, OnClock, Reading, Split
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.buffer import Buffer, Columns, Feed
from echo_bench.echoing.driver import Driver, Rows
from echo_bench.echoing.guard import Guard
from echo_bench.echoing.pace import Auto, Pace
from echo_bench.echoing.paced import PacedPlan
from echo_bench.echoing.plan import USE_BITS, Plan
from echo_bench.echoing.policies.shuffle import held
from echo_bench.echoing.policy import forgets_oldest, needs_losses
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.training import hosts
from echo_bench.training.input import by_example
from echo_bench.training.input.by_example import ByExample
from echo_bench.training.input.example_cache import cached
from echo_bench.training.input.feedback import Feedback
from echo_bench.training.input.host_augment import HostAugment
from echo_bench.training.input.whole_batches import BatchPlan
from echo_bench.training.seeds import derive

# The examples that are planned at once. A small model steps faster than one batch is planned.
_PLANNED_AT_ONCE = 512
_CHUNKS_AHEAD = 2
# Under `auto`, enough that a burst of reads is not held up.
_AUTO_AHEAD = 8


class Echoed(NamedTuple):
    """One step's input.

    Attributes:
        batch: The examples, or with the buffer on the device, their `row` in it.
        keys: Each example's augmentation key.
        reads: This host's reads, up to and with this step.
        copy_of: Where whole batches are echoed: this one's place, and what tells it from others.
        writes: With the buffer on the device: rows, and the new reads to write there first.
    """

    batch: Batch
    keys: np.ndarray
    reads: int = 0
    copy_of: tuple[int, ...] = ()
    writes: tuple[tuple[np.ndarray, Batch], ...] = ()


Batches = Generator[Echoed, None, None]


@dataclass(frozen=True)
class Pipeline:
    """The input stages of one cell. Sizes are totals over the shards.

    Attributes:
        memory: The examples that a cache, or a policy without a buffer, may keep.
        budget: A trial's fresh examples, beyond which no memory is needed.
        indexed: The number of training examples, if each can be read by its index.
        spill: The folder that `memory` is kept in, instead of RAM.
        guarded: Whether each shard's pace has a guard.
    """

    arm: Arm
    batch_size: int
    buffer_size: int
    batch_buffer_size: int = 1
    shards: int = 1
    steps_per_call: int = 1
    memory: int = 0
    workers: int = 0
    host_augment: Callable[..., Any] | None = field(default=None, compare=False)
    on_device: bool = False
    budget: int = 10**12
    indexed: int | None = None
    spill: Path | None = None
    guarded: bool = False

    def plan(self, seed: int, shard: int, pace: Pace | None = None) -> Plan:
        arm, pace = self.arm, pace or self.arm.pace.start()
        rows = {"buffer_size": self.shard_buffer_size, "memory": self.shard_memory}[arm.sized_by](
            shard
        )
        sizes, own = (rows, self.batch_size // self.shards), derive(seed, "shuffle", shard)
        if not arm.where.whole_batches:
            return arm.plan(pace, *sizes, own, _PLANNED_AT_ONCE)
        # All shards shuffle their parts of the batches alike, so that a batch repeats whole.
        batches = arm.plan(pace, self.batch_buffer_size, 1, [derive(seed, "shuffle", 0), 1])
        return BatchPlan(batches, *sizes, own, _PLANNED_AT_ONCE)

    def shard_memory(self, shard: int) -> int:
        share = (self.memory + shard) // self.shards
        # Where timing decides, one shard may do nearly all the reading.
        sharing = 1 if self.arm.pace.follows_timing else self.shards
        return share if self.arm.cached else min(share, -(-self.budget // sharing))

    def keeps_by_example(self, shard: int) -> bool:
        """Whether a policy's memory will meet an example again, and can tell so ahead of time."""
        if self.arm.sized_by != "memory" or not self.indexed or self.budget <= self.indexed:
            return False
        fits = self.shard_memory(shard) >= self.indexed
        return fits or forgets_oldest(self.arm.policy)

    def stored_rows(self, shard: int) -> int:
        """The examples that a shard's buffer or memory has room for."""
        if self.indexed and self.keeps_by_example(shard):
            size = self.batch_size // self.shards
            return by_example.slots_needed(self.indexed, self.shard_memory(shard), size)
        return (
            self.shard_memory(shard)
            if self.arm.sized_by == "memory"
            else self.plan(0, shard).capacity
        )

    def shard_buffer_size(self, shard: int) -> int:
        return (self.buffer_size + shard) // self.shards

    def reads(self, steps: int) -> int:
        """The reads of all shards, with the buffers' fill, that this many batches take at most."""
        if self.arm.sized_by == "memory":
            size, share = self.batch_size // self.shards, self.arm.pace.most_fresh_share
            return self.shards * max(math.ceil(steps * size * share), size)
        return sum(self.plan(0, shard).reads(steps) for shard in range(self.shards))

    def local_shards(self) -> range:
        """The shards that this host's part of a batch comes from.

        With more hosts than shards, several hosts read a shard and each keeps its own examples.
        """
        part, size = hosts.share(self.batch_size), self.batch_size // self.shards
        return range(part.start // size, -(-part.stop // size))

    def local_rows(self, before: int | None = None) -> int:
        """The rows of this host's buffers, or of those of its shards before this one."""
        shards = [shard for shard in self.local_shards() if before is None or shard < before]
        return sum(map(self.stored_rows, shards))

    def paces(self, records: list[str] | None = None) -> dict[int, Pace]:
        """A new pace for each of this host's shards. `records` are all shards' from earlier."""
        pace, most = self.arm.pace, float(self.arm.pace.factor)
        return {
            x: pace.start(
                records[x] if records else "",
                Guard(most, most, expects_losses=True) if self.guarded else None,
            )
            for x in self.local_shards()
        }

    def sample(self, split: Split) -> Batch:
        """A batch of one example, as the devices get it."""
        if self.host_augment is None:
            return split.sample
        with HostAugment(self.host_augment, 0) as augment:
            return augment(split.sample, np.zeros(1, np.uint64))

    def buffered_sample(self, split: Split) -> Batch:
        return split.sample if self.arm.where.augments_each_use else self.sample(split)

    def batches(
        self,
        split: Split,
        seed: int,
        step: int = 0,
        on_clock: OnClock = nullcontext,
        paces: Mapping[int, Pace] | None = None,
        feedback: Feedback | None = None,
    ) -> Batches:
        """This host's part of every batch after the first `step`. Refills the buffers first."""
        shards = self.local_shards()
        workers = -(-self.workers // len(shards))
        order, size = derive(seed, "order"), self.batch_size // self.shards
        readings = [Reading(order, size, s, self.shards, workers, on_clock) for s in shards]
        paces = paces or self.paces()
        saved = feedback.saved if feedback and feedback.saved else [None] * self.shards
        plans = {shard: self.plan(seed, shard, paces[shard]) for shard in shards}
        drivers = {shard: Driver(plan, step, saved[shard]) for shard, plan in plans.items()}
        if feedback and needs_losses(self.arm.policy):
            feedback.plans = [plan for plan in plans.values() if isinstance(plan, PacedPlan)]
        return self._joined(
            [_Shard(self, split, seed, drivers[x.shard], x, paces[x.shard]) for x in readings]
        )

    def _joined(self, shards: list["_Shard"]) -> Batches:
        part, size = hosts.share(self.batch_size), self.batch_size // self.shards
        offset = part.start % size
        mine = slice(offset, offset + len(part))
        with ExitStack() as stack:
            for parts in zip(*(stack.enter_context(closing(s)) for s in shards), strict=True):
                if len(parts) == 1 and len(part) == size:
                    yield parts[0]
                    continue
                names, places = parts[0].batch, [each.copy_of for each in parts]
                yield Echoed(
                    {name: np.concatenate([x.batch[name] for x in parts])[mine] for name in names},
                    np.concatenate([each.keys for each in parts])[mine],
                    # A shard's reads are counted by the host that has its first example.
                    sum(each.reads for each in parts[1 if offset else 0 :]),
                    tuple(itertools.chain(*places)),
                    tuple(write for each in parts for write in each.writes),
                )


class _Shard:
    """One data shard's part of every batch that its driver has still to make."""

    def __init__(
        self,
        pipeline: Pipeline,
        split: Split,
        seed: int,
        driver: Driver,
        reading: Reading,
        pace: Pace,
    ) -> None:
        shard, where = reading.shard, pipeline.arm.where
        self._where, self._on_clock, self._open = where, reading.on_clock, ExitStack()
        self._salt = np.uint64(derive(seed, "augment", shard) << 32 | derive(seed, "salt", shard))
        self._augment = pipeline.host_augment and self._open.enter_context(
            HostAugment(pipeline.host_augment, reading.workers)
        )
        self._driver, earlier, start = driver, driver.remembered, driver.taken
        sample = pipeline.buffered_sample(split)
        self._writes: list[tuple[np.ndarray, Batch]] = []
        self._names, fed = ["row"] if pipeline.on_device else list(sample), list(sample)
        buffer = self._buffer(pipeline, shard, sample)
        self._reads: Callable[[int], int] = int
        if pipeline.arm.cached:
            cache = cached(split, reading, pipeline.shard_memory(shard), pipeline.spill)
            stream, self._reads = cache.resume(earlier, start), cache.reads
        elif isinstance(split, Indexed) and pipeline.keeps_by_example(shard):
            buffer = kept = ByExample(split, reading, pipeline.shard_memory(shard), buffer)
            stream, self._reads = kept.resume(earlier, start), lambda taken: kept.reads
            fed = by_example.NAMES
        else:
            stream = split.resume(reading, earlier, start) if start else split.stream(reading)
        chunks: Iterator[Batch] = self._open.enter_context(closing(stream))
        if not (isinstance(split, Indexed) or pace.follows_timing):
            # It has no threads of its own, and would be read only once the repeats are used up.
            copies = map(copy.deepcopy, chunks)
            chunks = self._open.enter_context(closing(Prefetch(copies, _CHUNKS_AHEAD)))
        if self._augment and not where.augments_each_use:
            chunks = self._augmented(chunks, itertools.chain(earlier, itertools.count(start)))
        # The reads that are taken before the pace has a say.
        first = len(earlier)
        if where.whole_batches and not start:
            first = held(pipeline.shard_buffer_size(shard))
        columns = ([chunk[name] for name in fed] for chunk in chunks)
        ahead, size = Prefetch(columns, 0), reading.chunk_size
        if isinstance(pace, Auto):
            # The source may reuse its arrays.
            ahead = Prefetch(map(copy.deepcopy, columns), _AUTO_AHEAD * size, lambda x: len(x[0]))
            pace.follow(lambda count: ahead.has(first + count * size))
        feed = Feed(self._open.enter_context(closing(ahead)))
        driver.refill(buffer, feed)
        self._moves = driver.batches(buffer, feed)

    def _buffer(self, pipeline: Pipeline, shard: int, sample: Batch) -> Rows:
        if pipeline.on_device:
            return _OnDevice(pipeline.local_rows(before=shard), list(sample), self._writes)
        spill = pipeline.spill if pipeline.arm.sized_by == "memory" else None
        columns, names = list(sample.values()), list(map(repr, sample))
        return self._open.enter_context(
            closing(Buffer(pipeline.stored_rows(shard), columns, names, spill))
        )

    def __iter__(self) -> "_Shard":
        return self

    def __next__(self) -> Echoed:
        move, columns = next(self._moves)
        batch, each_use = (
            dict(zip(self._names, columns, strict=True)),
            self._where.augments_each_use,
        )
        # One key for all copies gives what augmenting before the echo would have.
        ids = move.reads << USE_BITS
        keys = (ids | move.uses if each_use else ids).view(np.uint64) ^ self._salt
        if self._augment and each_use:
            with self._on_clock("augment"):
                batch = self._augment(batch, keys)
        copy_of = () if move.place is None else (move.place, int(move.reads[0]))
        writes = tuple(self._writes)
        self._writes.clear()
        reads = self._reads(self._driver.taken)
        return Echoed(batch, keys.view(np.uint32).reshape(-1, 2), reads, copy_of, writes)

    def close(self) -> None:
        self._open.close()

    def _augmented(self, chunks: Iterator[Batch], reads: Iterator[int]) -> Iterator[Batch]:
        assert self._augment
        for chunk in chunks:
            if count := len(next(iter(chunk.values()))):
                ids = np.fromiter(reads, np.uint64, count) << USE_BITS
                with self._on_clock("augment"):
                    augmented = self._augment(chunk, ids ^ self._salt)
                yield augmented


@dataclass(frozen=True)
class _OnDevice:
    """Stands for a buffer on the devices: it notes the writes, and gathers rows' numbers."""

    first_row: int
    names: list[str]
    writes: list[tuple[np.ndarray, Batch]]

    def fill(self, rows: np.ndarray, feed: Feed) -> bool:
        if pieces := [[x.copy() for x in piece] for piece in feed.take(len(rows))]:
            columns = map(np.concatenate, zip(*pieces, strict=True))
            self.writes.append((rows + self.first_row, dict(zip(self.names, columns, strict=True))))
        return True

    def gather(self, rows: np.ndarray) -> Columns:
        return [(rows + self.first_row).astype(np.int32)]
