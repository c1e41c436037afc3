"""The trainer's input: each shard is read, echoed and batched, then sent to the devices."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from echo_bench.data.splits import Batch, Reading, Split
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.buffer import Buffer, Feed
from echo_bench.echoing.plan import USE_BITS, Plan, plan_for, replay
from echo_bench.training import devices, hosts
from echo_bench.training.seeds import derive


class Echoed(NamedTuple):
    """A batch, the augmentation key of each example, and the reads made so far."""

    batch: Batch
    keys: np.ndarray
    reads: int


class Stack(NamedTuple):
    """The input of one compiled call: `steps` batches, on the devices, padded to a fixed depth."""

    batches: Any
    keys: Any
    steps: int
    reads: int


@dataclass(frozen=True)
class Pipeline:
    """The input stages of one cell. Sizes are totals over the shards."""

    arm: Arm
    batch_size: int
    buffer_size: int
    batch_buffer_size: int = 1
    shards: int = 1
    workers: int = 0

    def plan(self, seed: int, shard: int) -> Plan:
        return plan_for(
            self.arm,
            buffer_size=(self.buffer_size + shard) // self.shards,
            batch_size=self.batch_size // self.shards,
            batch_buffer_size=self.batch_buffer_size,
            seed=derive(seed, "shuffle", shard),
        )

    def reads(self, steps: int) -> int:
        """The reads of all shards, with the buffers' fill, that this many batches take."""
        return sum(self.plan(0, shard).reads(steps) for shard in range(self.shards))

    def local_shards(self) -> range:
        """The shards that this host's part of a batch comes from.

        With more hosts than shards, several hosts read a shard and each keeps its own examples.
        """
        part, size = hosts.share(self.batch_size), self.batch_size // self.shards
        return range(part.start // size, -(-part.stop // size))

    def batches(
        self, split: Split, seed: int, step: int = 0, before_read: Callable[[], object] = bool
    ) -> Generator[Echoed, None, None]:
        """This host's part of every batch after the first `step`. Refills the buffers first."""
        shards = self.local_shards()
        workers = -(-self.workers // len(shards))
        order, size = derive(seed, "order"), self.batch_size // self.shards
        readings = [Reading(order, size, s, self.shards, workers, before_read) for s in shards]
        return self._joined([self._shard(split, seed, step, each) for each in readings])

    def _shard(
        self, split: Split, seed: int, step: int, reading: Reading
    ) -> Generator[Echoed, None, None]:
        names, plan = list(split.sample), self.plan(seed, reading.shard)
        buffer = Buffer(plan.capacity, list(split.sample.values()), [repr(name) for name in names])
        rows, earlier, start = replay(plan, step)
        chunks = split.resume(reading, earlier, start) if step else split.stream(reading)
        feed = Feed([chunk[name] for name in names] for chunk in chunks)
        buffer.fill(rows, feed)
        salt = derive(seed, "augment", reading.shard) << 32 | derive(seed, "salt", reading.shard)

        def echoed() -> Generator[Echoed, None, None]:
            with closing(chunks):
                while True:
                    move = next(plan)
                    buffer.fill(move.fill, feed)
                    # One key for all copies gives what augmenting before the echo would have.
                    ids = move.reads << USE_BITS
                    if self.arm.place == "before_augment":
                        ids |= move.uses
                    keys = (ids.view(np.uint64) ^ np.uint64(salt)).view(np.uint32).reshape(-1, 2)
                    batch = dict(zip(names, buffer.gather(move.rows), strict=True))
                    yield Echoed(batch, keys, start + feed.taken - len(rows))

        return echoed()

    def _joined(self, shards: list[Generator[Echoed, None, None]]) -> Generator[Echoed, None, None]:
        part, size = hosts.share(self.batch_size), self.batch_size // self.shards
        offset = part.start % size
        mine = slice(offset, offset + len(part))
        with ExitStack() as stack:
            for parts in zip(*(stack.enter_context(closing(s)) for s in shards), strict=True):
                batch = {
                    name: _join([p.batch[name] for p in parts])[mine] for name in parts[0].batch
                }
                # A shard's reads are counted by the host that has its first example.
                reads = sum(each.reads for each in parts[1 if offset else 0 :])
                yield Echoed(batch, _join([each.keys for each in parts])[mine], reads)


def stacks(
    batches: Generator[Echoed, None, None], counts: Iterator[int], depth: int
) -> Iterator[Stack]:
    """Groups `counts` batches at a time, and sends them to the devices."""
    with closing(batches):
        for count in counts:
            yield to_stack(list(itertools.islice(batches, count)), depth)


def to_stack(group: list[Echoed], depth: int) -> Stack:
    padded = group + group[-1:] * (depth - len(group))
    batches = {name: _pile([each.batch[name] for each in padded]) for name in group[0].batch}
    batches, keys = devices.shard((batches, _pile([each.keys for each in padded])))
    return Stack(batches, keys, len(group), group[-1].reads)


def _pile(arrays: list[np.ndarray]) -> np.ndarray:
    """One array with the axes devices, batches and examples."""
    if len(arrays) == 1:
        return devices.by_device(arrays[0])[:, None]
    return np.stack([devices.by_device(array) for array in arrays], axis=1)


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
