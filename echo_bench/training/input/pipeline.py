"""The trainer's input: each data shard is read, echoed and batched."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echo_bench.data.dataset import Batch, count, stack
from echo_bench.data.splits import Batches, Chunks, Indexed, OnClock, Reading, Split
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.buffer import Buffer, Columns, Feed, row_bytes
from echo_bench.echoing.driver import Driver, PacedPlan, Rows
from echo_bench.echoing.guard import Guard
from echo_bench.echoing.pace import Auto, Fixed, Pace
from echo_bench.echoing.policies.shuffle import ShufflePlan, held
from echo_bench.echoing.policy import USE_BITS, Move, Plan, Seed, forgets_oldest, needs_losses
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.training import hosts
from echo_bench.training.input.example_cache import FirstExamples, FirstPass, LatestExamples
from echo_bench.training.input.transforms import applied
from echo_bench.training.step import derive, in_field

# The examples that are planned at once. A small model steps faster than one batch is planned.
_PLANNED_AT_ONCE = 512
# A gather of this much from memory costs little more than the call.
_GATHERED_BYTES = 1 << 16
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
    host_augment: Callable[..., object] | None = field(default=None, compare=False)
    on_device: bool = False
    budget: int = 10**12
    indexed: int | None = None
    spill: Path | None = None
    guarded: bool = False

    @property
    def shard_batch_size(self) -> int:
        return self.batch_size // self.shards

    @property
    def keeps_augmented(self) -> bool:
        """Whether the host augments a read before it is kept, and not as it is used."""
        return not (self.arm.where.augments_each_use or self.arm.cached)

    def plan(self, seed: int, shard: int, pace: Pace | None = None) -> Plan:
        arm, pace = self.arm, pace or self.arm.pace.start()
        rows = self.shard_memory if arm.sized_by == "memory" else self.shard_buffer_size
        own = rows(shard), self.shard_batch_size, derive(seed, "shuffle", shard), _PLANNED_AT_ONCE
        if not arm.where.whole_batches:
            return arm.plan(pace, *own)
        # All shards shuffle their parts of the batches alike, so that a batch repeats whole.
        batches = arm.plan(pace, self.batch_buffer_size, 1, [derive(seed, "shuffle", 0), 1])
        return BatchPlan(batches, *own)

    def shard_buffer_size(self, shard: int) -> int:
        return (self.buffer_size + shard) // self.shards

    def shard_memory(self, shard: int) -> int:
        share = (self.memory + shard) // self.shards
        # Where timing decides, one shard may do nearly all the reading.
        sharing = 1 if self.arm.pace.follows_timing else self.shards
        return share if self.arm.cached else min(share, -(-self.budget // sharing))

    def slots(self, shard: int) -> int:
        """The slots of a policy's memory that meets examples again, and can tell so in advance."""
        size, memory = self.indexed, self.shard_memory(shard)
        if self.arm.sized_by != "memory" or not size or self.budget <= size:
            return 0
        # Slots are given out a chunk at a time, and freed a chunk at a time.
        needed = min(size, memory + 2 * self.shard_batch_size)
        return needed if memory >= size or forgets_oldest(self.arm.policy) else 0

    def stored_rows(self, shard: int) -> int:
        """The examples that a shard's buffer or memory has room for."""
        if self.arm.sized_by == "memory":
            return self.slots(shard) or self.shard_memory(shard)
        return self.plan(0, shard).capacity

    def reads(self, steps: int) -> int:
        """The reads of all shards, with the buffers' fill, that this many batches take at most."""
        if self.arm.sized_by == "memory":
            size, share = self.shard_batch_size, self.arm.pace.most_fresh_share
            return self.shards * max(math.ceil(steps * size * share), size)
        return sum(self.plan(0, shard).reads(steps) for shard in range(self.shards))

    def local_shards(self) -> range:
        """The shards that this host's part of a batch comes from.

        With more hosts than shards, several hosts read a shard and each keeps its own examples.
        """
        part, size = hosts.share(self.batch_size), self.shard_batch_size
        return range(part.start // size, -(-part.stop // size))

    def local_rows(self, before: float = math.inf) -> int:
        """The rows of this host's buffers, or of those of its shards before this one."""
        return sum(self.stored_rows(shard) for shard in self.local_shards() if shard < before)

    def paces(self, records: list[str] | None = None) -> dict[int, Pace]:
        """A new pace for each of this host's shards. `records` are all shards' from earlier."""
        most, paces = float(self.arm.pace.factor), {}
        for shard in self.local_shards():
            guard = Guard(most, most, expects_losses=True) if self.guarded else None
            paces[shard] = self.arm.pace.start(records[shard] if records else "", guard)
        return paces

    def sample(self, split: Split) -> Batch:
        """A batch of one example, as the devices get it."""
        if self.host_augment is None:
            return split.sample
        return HostAugment(self.host_augment, 0)(split.sample, np.zeros(1, np.uint64))

    def buffered_sample(self, split: Split) -> Batch:
        return self.sample(split) if self.keeps_augmented else split.sample

    def batches(
        self,
        split: Split,
        seed: int,
        step: int = 0,
        on_clock: OnClock = nullcontext,
        paces: Mapping[int, Pace] | None = None,
        saved: Sequence[dict[str, object]] = (),
    ) -> "EchoedBatches":
        """Every batch after the first `step`. It refills the buffers before it returns."""
        paces, order, size = paces or self.paces(), derive(seed, "order"), self.shard_batch_size
        workers, shards, plans = -(-self.workers // len(paces)), [], []
        with ExitStack() as opened:
            for shard, pace in paces.items():
                plan = self.plan(seed, shard, pace)
                if isinstance(plan, PacedPlan) and needs_losses(self.arm.policy):
                    plans.append(plan)
                reading = Reading(order, size, shard, self.shards, workers, on_clock)
                driver = Driver(plan, step, saved[shard] if saved else None)
                shards.append(self._shard(split, seed, reading, driver, pace, opened))
            part = hosts.share(self.batch_size)
            return EchoedBatches(shards, size, part, plans, opened.pop_all().close)

    def _shard(
        self,
        split: Split,
        seed: int,
        reading: Reading,
        driver: Driver,
        pace: Pace,
        opened: ExitStack,
    ) -> Iterator[Echoed]:
        """One data shard's part of every batch that its driver has still to make."""
        shard, where, sample = reading.shard, self.arm.where, self.buffered_sample(split)
        earlier, start = driver.remembered, driver.taken
        salt = np.uint64(derive(seed, "augment", shard) << 32 | derive(seed, "salt", shard))
        on_device = _OnDevice(self.local_rows(shard), list(sample)) if self.on_device else None
        threads = self.host_augment and HostAugment(self.host_augment, reading.workers)
        augment = threads and opened.enter_context(threads)
        buffer, stream, reads = self._source(split, reading, driver, sample, on_device, opened)

        def augmented(chunks: Iterator[Batch], augment: HostAugment) -> Iterator[Batch]:
            numbers = itertools.chain(earlier, itertools.count(start))
            for chunk in filter(count, chunks):
                keys = np.fromiter(numbers, np.uint64, count(chunk)) << USE_BITS ^ salt
                with reading.on_clock("augment"):
                    chunk = augment(chunk, keys)
                yield chunk

        def echoed(move: Move, columns: Columns) -> Echoed:
            batch = dict(zip(["row"] if on_device else sample, columns, strict=True))
            # One key for all copies gives what augmenting before the echo would have.
            ids = move.reads << USE_BITS
            keys = (ids | move.uses if where.augments_each_use else ids).view(np.uint64) ^ salt
            if augment and not self.keeps_augmented:
                with reading.on_clock("augment"):
                    batch = augment(batch, keys)
            copy_of = () if move.place is None else (move.place, int(move.reads[0]))
            writes = on_device.take_writes() if on_device else ()
            return Echoed(batch, keys.view(np.uint32).reshape(-1, 2), reads(), copy_of, writes)

        chunks: Iterator[Batch] = opened.enter_context(closing(stream))
        if not (isinstance(split, Indexed) or pace.follows_timing):
            # It has no threads of its own, and would be read only once the repeats are used up.
            copies = map(copy.deepcopy, chunks)
            chunks = opened.enter_context(closing(Prefetch(copies, _CHUNKS_AHEAD)))
        if augment and self.keeps_augmented:
            chunks = augmented(chunks, augment)
        names = buffer.NAMES if isinstance(buffer, FirstExamples) else list(sample)
        columns: Iterator[Columns] = ([chunk[name] for name in names] for chunk in chunks)
        if isinstance(pace, Auto):
            # The reads that are taken before the pace has a say.
            first, size = len(earlier), reading.chunk_size
            if where.whole_batches and not start:
                first = held(self.shard_buffer_size(shard))
            # The source may reuse its arrays.
            ahead = Prefetch(map(copy.deepcopy, columns), _AUTO_AHEAD * size, lambda x: len(x[0]))
            pace.follow(lambda batches: ahead.has(first + batches * size))
            columns = opened.enter_context(closing(ahead))
        driver.refill(buffer, feed := Feed(columns))
        return itertools.starmap(echoed, driver.batches(buffer, feed))

    def _source(
        self,
        split: Split,
        reading: Reading,
        driver: Driver,
        sample: Batch,
        on_device: Rows | None,
        opened: ExitStack,
    ) -> tuple[Rows, Chunks, Callable[[], int]]:
        """A shard's rows, the stream that fills them, and what tells its reads from storage."""
        rows, memory = self.stored_rows(reading.shard), self.shard_memory(reading.shard)
        position, slots = (driver.remembered, driver.taken), self.slots(reading.shard)

        def buffer(size: int, spill: Path | None) -> Rows:
            like = list(sample.values()), list(map(repr, sample))
            return on_device or opened.enter_context(closing(Buffer(size, *like, spill)))

        if isinstance(split, Indexed) and (slots or self.arm.cached):
            if slots:
                kind = LatestExamples if memory < split.size else FirstExamples
                kept = kind(split, reading, memory, buffer(slots, self.spill), slots)
            else:
                room = min(memory, split.size)
                kept = FirstExamples(split, reading, rows, buffer(room + rows, self.spill), room)
            return kept, kept.resume(*position), lambda: kept.reads
        plain = buffer(rows, self.spill if self.arm.sized_by == "memory" else None)
        if self.arm.cached:
            cache = FirstPass(split, reading, memory)
            stream = Batches(cache.one_pass).resume(reading, *position)
            return plain, stream, lambda: cache.reads(driver.taken)
        in_memory = isinstance(split, Indexed) and split.gathers and not split.streamed
        if in_memory and not (self.arm.pace.follows_timing or self.host_augment):
            few = _GATHERED_BYTES // (row_bytes(sample.values()) or 1)
            reading = replace(reading, chunk_size=max(reading.chunk_size, few))
        return plain, split.resume(reading, *position), lambda: driver.taken


@dataclass
class EchoedBatches(Iterator[Echoed]):
    """This host's `part` of each batch, from its shards' parts of `size` examples.

    Attributes:
        learning_plans: The shards' plans, if their policy needs each step's losses.
    """

    shards: list[Iterator[Echoed]]
    size: int
    part: range
    learning_plans: list[PacedPlan]
    close: Callable[[], None]

    def __next__(self) -> Echoed:
        parts = [next(shard) for shard in self.shards]
        if len(parts) == 1 and len(self.part) == self.size:
            return parts[0]
        offset = self.part.start % self.size
        mine = slice(offset, offset + len(self.part))
        return Echoed(
            {name: np.concatenate([x.batch[name] for x in parts])[mine] for name in parts[0].batch},
            np.concatenate([each.keys for each in parts])[mine],
            # A shard's reads are counted by the host that has its first example.
            sum(each.reads for each in parts[1 if offset else 0 :]),
            sum((each.copy_of for each in parts), ()),
            sum((each.writes for each in parts), ()),
        )


class HostAugment(ThreadPoolExecutor):
    """Runs a workload's `host_augment` in threads. An example's result depends on its key alone."""

    def __init__(self, function: Callable[..., object], workers: int) -> None:
        self._function, self._workers = function, max(workers, 1)
        super().__init__(self._workers, "echo-bench augment")

    def __call__(self, batch: Batch, keys: np.ndarray) -> Batch:
        def one(index: int) -> Batch:
            return applied(self._function, np.random.default_rng(int(keys[index])), batch, index)

        parts = np.array_split(np.arange(len(keys)), self._workers)
        with in_field("host_augment"):
            done = (self.map if self._workers > 1 else map)(lambda x: list(map(one, x)), parts)
            return stack([example for part in done for example in part])


@dataclass
class _OnDevice:
    """Stands for a buffer on the devices: it notes the writes, and gathers rows' numbers."""

    first_row: int
    names: list[str]
    writes: list[tuple[np.ndarray, Batch]] = field(default_factory=list)

    def fill(self, rows: np.ndarray, feed: Feed) -> bool:
        if pieces := [[x.copy() for x in piece] for piece in feed.take(len(rows))]:
            columns = map(np.concatenate, zip(*pieces, strict=True))
            self.writes.append((rows + self.first_row, dict(zip(self.names, columns, strict=True))))
        return True

    def gather(self, rows: np.ndarray) -> Columns:
        return [(rows + self.first_row).astype(np.int32)]

    def take_writes(self) -> tuple[tuple[np.ndarray, Batch], ...]:
        writes, self.writes = self.writes, []
        return tuple(writes)


class BatchPlan(Plan):
    """`batches` is a plan whose every read is one batch."""

    def __init__(
        self, batches: Plan, buffer_size: int, batch_size: int, seed: Seed, at_once: int = 0
    ) -> None:
        kept: dict[int, Move] = {}
        self._batches, self._kept = batches, kept
        self._examples = ShufflePlan(
            Fixed(),
            buffer_size,
            batch_size,
            seed,
            pinned=lambda: [move.rows for move in kept.values()],
            most_pinned=batches.capacity * batch_size,
            least_planned=at_once,
        )
        self.capacity = self._examples.capacity

    def __next__(self) -> Move:
        move = next(self._batches)
        fills = [move.fill[:0]]
        for row in move.fill.tolist():
            self._kept[row] = next(self._examples)
            fills.append(self._kept[row].fill)
        batch = self._kept[place := move.rows.item()]
        return batch._replace(fill=np.concatenate(fills), uses=batch.uses + move.uses, place=place)

    def reads(self, moves: int) -> int:
        return self._examples.reads(self._batches.reads(moves))
