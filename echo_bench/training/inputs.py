"""The trainer's input: each shard is read, echoed and batched, and the result goes to the devices."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from echo_bench.data.splits import Batch, Reading, Split
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.buffer import Buffer, Feed
from echo_bench.echoing.plan import USE_BITS, Plan, plan_for
from echo_bench.training import devices
from echo_bench.training.seeds import derive


class Echoed(NamedTuple):
    """A batch, the augmentation key of each example, and the reads made so far."""

    batch: Batch
    keys: np.ndarray
    reads: int


class Stack(NamedTuple):
    """The input of one compiled call: `count` batches, on the devices, padded to a fixed depth."""

    batches: Any
    keys: Any
    count: int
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

    def batches(
        self, split: Split, seed: int, before_read: Callable[[], object] = lambda: None
    ) -> Iterator[Echoed]:
        """Endless global batches: the shards' batches, one after the other."""
        with ExitStack() as stack:
            shards = [
                stack.enter_context(closing(self._shard(split, seed, shard, before_read)))
                for shard in range(self.shards)
            ]
            for parts in zip(*shards, strict=True):
                yield parts[0] if len(parts) == 1 else _join(parts)

    def _shard(self, split: Split, seed: int, shard: int, before_read: Callable[[], object]) -> Any:
        names = list(split.sample)
        plan = self.plan(seed, shard)
        buffer = Buffer(plan.capacity, list(split.sample.values()), [repr(name) for name in names])
        reading = Reading(
            seed=derive(seed, "order"),
            chunk_size=self.batch_size // self.shards,
            shard=shard,
            shards=self.shards,
            workers=-(-self.workers // self.shards),
            before_read=before_read,
        )
        salt = np.uint64(
            derive(seed, "augment", shard, 0) << 32 | derive(seed, "augment", shard, 1)
        )
        with closing(split.stream(reading)) as chunks:  # type: ignore[type-var]
            feed = Feed([chunk[name] for name in names] for chunk in chunks)
            while True:
                move = next(plan)
                buffer.fill(move.fill, feed)
                # Augmenting twice with one key gives what augmenting before the echo would have.
                ids = move.reads << USE_BITS
                if self.arm.place == "before_augment":
                    ids |= move.uses
                keys = (ids.view(np.uint64) ^ salt).view(np.uint32).reshape(-1, 2)
                batch = dict(zip(names, buffer.gather(move.rows), strict=True))
                yield Echoed(batch, keys, feed.taken)


def stacks(batches: Iterator[Echoed], counts: Iterator[int], depth: int) -> Iterator[Stack]:
    """Groups `counts` batches at a time, and sends them to the devices."""
    with closing(batches):  # type: ignore[type-var]
        for count in counts:
            yield to_stack([next(batches) for _ in range(count)], depth)


def to_stack(group: list[Echoed], depth: int) -> Stack:
    padded = group + group[-1:] * (depth - len(group))
    batches = {name: _pile([each.batch[name] for each in padded]) for name in group[0].batch}
    on_devices = devices.shard((batches, _pile([each.keys for each in padded])))
    return Stack(*on_devices, len(group), group[-1].reads)


def _pile(arrays: list[np.ndarray]) -> np.ndarray:
    """One array with the axes devices, batches and examples."""
    if len(arrays) == 1:
        return devices.by_device(arrays[0])[:, None]
    return np.stack([devices.by_device(array) for array in arrays], axis=1)


def _join(parts: tuple[Echoed, ...]) -> Echoed:
    batch = {name: np.concatenate([part.batch[name] for part in parts]) for name in parts[0].batch}
    keys = np.concatenate([part.keys for part in parts])
    return Echoed(batch, keys, sum(part.reads for part in parts))
