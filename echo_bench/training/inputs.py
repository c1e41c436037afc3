"""The trainer's input: each data shard is read, echoed and batched."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.splits import OnClock, Reading, Split
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.auto import READ_AHEAD, Pace
from echo_bench.echoing.buffer import Buffer, Columns, Feed
from echo_bench.echoing.plan import USE_BITS, Move, Plan, held, replay
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.echoing.stages import LEAST_PLANNED, BatchPlan, echo_plan
from echo_bench.training import hosts
from echo_bench.training.host_augment import HostAugment
from echo_bench.training.seeds import derive


class Echoed(NamedTuple):
    """One step's input. The counts are this host's, up to and with this step.

    Attributes:
        batch: The examples, or with the buffer on the device, their `row` in it.
        keys: Each example's augmentation key.
        fresh_examples: Counted only under `auto`.
        copy_of: Where whole batches are echoed: this one's place, and what tells it from others.
        writes: With the buffer on the device: rows, and the new reads to write there first.
    """

    batch: Batch
    keys: np.ndarray
    reads: int = 0
    fresh_examples: int = 0
    copy_of: tuple[int, ...] = ()
    writes: tuple[tuple[np.ndarray, Batch], ...] = ()


Batches = Generator[Echoed, None, None]


@dataclass(frozen=True)
class Pipeline:
    """The input stages of one cell. Sizes are totals over the shards."""

    arm: Arm
    batch_size: int
    buffer_size: int
    batch_buffer_size: int = 1
    shards: int = 1
    spaced: bool = False
    steps_per_call: int = 1
    workers: int = 0
    host_augment: Callable[..., Any] | None = field(default=None, compare=False)
    on_device: bool = False

    def plan(self, seed: int, shard: int, pace: Pace | None = None) -> Plan:
        sizes = self.shard_buffer_size(shard), self.batch_size // self.shards
        options: dict[str, Any] = {"spaced": self.spaced, "pace": pace}
        own = derive(seed, "shuffle", shard)
        if self.arm.place != "batch":
            return echo_plan(self.arm, *sizes, own, least_planned=LEAST_PLANNED, **options)
        # All shards shuffle their parts of the batches alike, so that a batch repeats whole.
        shared = [derive(seed, "shuffle", 0), 1]
        batches = echo_plan(self.arm, self.batch_buffer_size, 1, shared, **options)
        return BatchPlan(batches, *sizes, own)

    def shard_buffer_size(self, shard: int) -> int:
        return (self.buffer_size + shard) // self.shards

    def reads(self, steps: int) -> int:
        """The reads of all shards, with the buffers' fill, that this many batches take at most."""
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
        return sum(self.plan(0, shard).capacity for shard in shards)

    def sample(self, split: Split) -> Batch:
        """A batch of one example, as the devices get it."""
        if self.host_augment is None:
            return split.sample
        with HostAugment(self.host_augment, 0) as augment:
            return augment(split.sample, np.zeros(1, np.uint64))

    def buffered_sample(self, split: Split) -> Batch:
        return split.sample if self.arm.place == "before_augment" else self.sample(split)

    def batches(
        self,
        split: Split,
        seed: int,
        step: int = 0,
        on_clock: OnClock = nullcontext,
        paces: Mapping[int, Pace] | None = None,
    ) -> Batches:
        """This host's part of every batch after the first `step`. Refills the buffers first."""
        shards = self.local_shards()
        workers = -(-self.workers // len(shards))
        order, size = derive(seed, "order"), self.batch_size // self.shards
        readings = [Reading(order, size, s, self.shards, workers, on_clock) for s in shards]
        paces = paces or {shard: Pace() for shard in shards}
        return self._joined([_Shard(self, split, seed, step, x, paces[x.shard]) for x in readings])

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
                    sum(each.fresh_examples for each in parts),
                    tuple(itertools.chain(*places)),
                    tuple(write for each in parts for write in each.writes),
                )


class _Shard:
    """One data shard's part of every batch after the first `step`."""

    def __init__(
        self, pipeline: Pipeline, split: Split, seed: int, step: int, reading: Reading, pace: Pace
    ) -> None:
        shard, size, arm = reading.shard, reading.chunk_size, pipeline.arm
        self._pipeline, self._reading, self._pace, self._step = pipeline, reading, pace, step
        self._salt = np.uint64(derive(seed, "augment", shard) << 32 | derive(seed, "salt", shard))
        self._plan = pipeline.plan(seed, shard, pace)
        self._open = ExitStack()
        self._augment = pipeline.host_augment and self._open.enter_context(
            HostAugment(pipeline.host_augment, reading.workers)
        )
        rows, earlier, start = replay(self._plan, step)
        chunks: Iterator[Batch] = self._open.enter_context(
            closing(split.resume(reading, earlier, start) if step else split.stream(reading))
        )
        if self._augment and arm.place != "before_augment":
            chunks = self._augmented(chunks, itertools.chain(earlier, itertools.count(start)))
        sample = pipeline.buffered_sample(split)
        self._names = names = list(sample)
        columns: Iterator[Columns] = ([chunk[name] for name in names] for chunk in chunks)
        if arm.auto:
            fills_first = arm.place == "batch" and not step
            first = held(pipeline.shard_buffer_size(shard)) if fills_first else len(rows)
            columns = self._read_ahead(columns, first)
        self._feed, self._reads_before = Feed(columns), start - len(rows)
        self._fresh_examples = size * pace.fresh_batches(step)
        self._first_row = pipeline.local_rows(before=shard) if pipeline.on_device else 0
        self._writes: list[tuple[np.ndarray, Batch]] = []
        capacity = 0 if pipeline.on_device else self._plan.capacity
        self._buffer = Buffer(capacity, list(sample.values()), [repr(name) for name in names])
        self._fill(rows)

    def __iter__(self) -> "_Shard":
        return self

    def __next__(self) -> Echoed:
        pipeline, move = self._pipeline, next(self._plan)
        self._fill(move.fill)
        self._fresh_examples += len(move.rows) * self._pace.is_fresh(self._step)
        self._step += 1
        # One key for all copies gives what augmenting before the echo would have.
        ids = move.reads << USE_BITS
        if pipeline.arm.place == "before_augment":
            ids |= move.uses
        keys = ids.view(np.uint64) ^ self._salt
        writes, self._writes = tuple(self._writes), []
        return Echoed(
            self._batch(move, keys),
            keys.view(np.uint32).reshape(-1, 2),
            self._reads_before + self._feed.taken,
            self._fresh_examples,
            () if move.place is None else (move.place, int(move.reads[0])),
            writes,
        )

    def close(self) -> None:
        self._open.close()

    def _fill(self, rows: np.ndarray) -> None:
        if not self._pipeline.on_device:
            self._buffer.fill(rows, self._feed)
        elif len(rows):
            pieces = [[x.copy() for x in piece] for piece in self._feed.take(len(rows))]
            columns = map(np.concatenate, zip(*pieces, strict=True))
            new = dict(zip(self._names, columns, strict=True))
            self._writes.append((rows + self._first_row, new))

    def _batch(self, move: Move, keys: np.ndarray) -> Batch:
        if self._pipeline.on_device:
            return {"row": (move.rows + self._first_row).astype(np.int32)}
        batch = dict(zip(self._names, self._buffer.gather(move.rows), strict=True))
        if self._augment and self._pipeline.arm.place == "before_augment":
            with self._reading.on_clock():
                return self._augment(batch, keys)
        return batch

    def _augmented(self, chunks: Iterator[Batch], reads: Iterator[int]) -> Iterator[Batch]:
        assert self._augment
        for chunk in chunks:
            if count := len(next(iter(chunk.values()))):
                ids = np.fromiter(reads, np.uint64, count) << USE_BITS
                with self._reading.on_clock():
                    augmented = self._augment(chunk, ids ^ self._salt)
                yield augmented

    def _read_ahead(self, chunks: Iterator[Columns], first: int) -> Iterator[Columns]:
        """Reads in a thread, and tells the pace what has arrived beyond the `first` reads."""
        size = self._reading.chunk_size
        copies = ([column.copy() for column in chunk] for chunk in chunks)
        ahead = self._open.enter_context(
            closing(Prefetch(copies, READ_AHEAD * size, lambda x: len(x[0])))
        )
        self._pace.follow(lambda count: ahead.has(first + count * size))
        return ahead
