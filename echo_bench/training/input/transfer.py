"""Sends the steps' input to the devices, each read as few times as the arm allows."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.training import devices
from echo_bench.training.input.device_buffer import DeviceBuffer
from echo_bench.training.input.pipeline import Batches, Echoed, Pipeline

# Gives batches and keys with the axes devices, steps and examples, when the step is due.
Take = Callable[[], tuple[Any, Any]]
Send = Callable[[list[Echoed], int], Take]


class Stack(NamedTuple):
    """The input of one compiled call: `steps` batches, padded to a fixed depth.

    `reads` is this host's count at the last of them.
    """

    take: Take
    steps: int
    reads: int


def stacks(batches: Batches, counts: Iterator[int], depth: int, send: Send) -> Iterator[Stack]:
    """Groups `counts` batches at a time, and sends them to the devices."""
    with closing(batches):
        for count in counts:
            yield to_stack(list(itertools.islice(batches, count)), depth, send)


def send_all(group: list[Echoed], depth: int) -> Take:
    padded = _padded(group, depth)
    batches = {name: _pile([each.batch[name] for each in padded]) for name in group[0].batch}
    sent = devices.shard((batches, _pile([each.keys for each in padded])))
    return lambda: sent


def to_stack(group: list[Echoed], depth: int, send: Send = send_all) -> Stack:
    return Stack(send(group, depth), len(group), group[-1].reads)


def sender(pipeline: Pipeline, blank: Echoed) -> Send:
    """How one run's batches travel. `blank` is like them, and is for compiling off the clock."""
    send: Send = send_all
    if pipeline.arm.where.whole_batches:
        send, blank = _SendOnce(), blank._replace(copy_of=(0, -1))
    elif pipeline.on_device:
        rows = np.zeros(len(blank.keys), np.int32)
        send = _SendReads(pipeline, blank.batch)
        first = {name: values[:1] for name, values in blank.batch.items()}
        blank = Echoed({"row": rows}, blank.keys, writes=((rows[:1], first),))
    jax.block_until_ready(send([blank], pipeline.steps_per_call)())
    return send


class _SendOnce:
    """Keeps a batch on the devices for as long as it may be echoed."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[tuple[int, ...], Any]] = {}

    def __call__(self, group: list[Echoed], depth: int) -> Take:
        joined = _joined(_padded([self._on_devices(each) for each in group], depth))
        return lambda: joined

    def _on_devices(self, echoed: Echoed) -> Any:
        place = echoed.copy_of[0]
        if place not in self._kept or self._kept[place][0] != echoed.copy_of:
            self._kept[place] = echoed.copy_of, send_all([echoed], 1)()
        return self._kept[place][1]


class _SendReads:
    """Sends each read once, and row numbers in place of batches."""

    def __init__(self, pipeline: Pipeline, like: Batch) -> None:
        # What a step writes, as a rule. More goes in several pieces.
        piece = math.ceil(
            pipeline.batch_size // pipeline.shards * pipeline.arm.pace.most_fresh_share
        )
        self._buffer = DeviceBuffer(pipeline.local_rows(), like, piece)

    def __call__(self, group: list[Echoed], depth: int) -> Take:
        buffer = self._buffer
        sent = [
            ([x for write in each.writes for x in buffer.send(*write)], send_all([each], 1)())
            for each in group
        ]

        # Devices exchange rows here, and only the step's thread may have them wait on each other.
        def take() -> tuple[Any, Any]:
            steps = [(buffer.advance(new, batch["row"]), keys) for new, (batch, keys) in sent]
            return _joined(_padded(steps, depth))

        return take


def _padded(items: list[Any], depth: int) -> list[Any]:
    return items + items[-1:] * (depth - len(items))


def _pile(arrays: list[np.ndarray]) -> np.ndarray:
    """One array with the axes devices, batches and examples."""
    if len(arrays) == 1:
        return devices.by_device(arrays[0])[:, None]
    return np.stack([devices.by_device(array) for array in arrays], axis=1)


def _joined(steps: list[Any]) -> Any:
    """Steps that are on the devices, as one stack."""
    return steps[0] if len(steps) == 1 else devices.map_local(_concatenate)(*steps)


def _concatenate(*steps: Any) -> Any:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *steps)
