"""Sends the steps' input to the devices, each read as few times as the arm allows."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench.data.dataset import Batch, pick
from echo_bench.models.pure import DEVICE_AXIS
from echo_bench.models.task import DeviceBatch
from echo_bench.training import devices
from echo_bench.training.input.pipeline import Echoed, EchoedBatches, Pipeline

T = TypeVar("T")
# Batches and keys, with the axes devices, steps and examples.
Sent = tuple[DeviceBatch, jax.Array]
# Starts to send so many steps, padded to a depth. Its result is called when they are due.
Send = Callable[[list[Echoed], int], Callable[[], Sent]]


class Stack(NamedTuple):
    """The input of one compiled call. `reads` is this host's count at the last of its `steps`."""

    take: Callable[[], Sent]
    steps: int
    reads: int


def send_all(group: list[Echoed], depth: int) -> Callable[[], Sent]:
    def pile(*arrays: np.ndarray) -> np.ndarray:
        steps = arrays[0][None] if depth == 1 else np.array(arrays)
        return steps.reshape(depth, jax.local_device_count(), -1, *steps.shape[2:]).swapaxes(0, 1)

    padded = _padded(group, depth)
    batches = {name: pile(*(each.batch[name] for each in padded)) for name in group[0].batch}
    sent = devices.shard((batches, pile(*(each.keys for each in padded))))
    return lambda: sent


def to_stack(group: list[Echoed], depth: int, send: Send = send_all) -> Stack:
    return Stack(send(group, depth), len(group), group[-1].reads)


def stacks(
    batches: EchoedBatches, counts: Iterator[int], depth: int, send: Send
) -> Iterator[Stack]:
    """Groups `counts` batches at a time, and sends them to the devices."""
    with closing(batches):
        for count in counts:
            yield to_stack(list(itertools.islice(batches, count)), depth, send)


def sender(pipeline: Pipeline, blank: Echoed) -> Send:
    """How one run's batches travel. `blank` is like them, and is for compiling off the clock."""
    send: Send = send_all
    if pipeline.arm.where.whole_batches:
        send, blank = _send_batches_once(), blank._replace(copy_of=(0, -1))
    elif pipeline.on_device:
        send, rows = _DeviceBuffer(pipeline, blank.batch), np.zeros(len(blank.keys), np.int32)
        blank = Echoed({"row": rows}, blank.keys, writes=((rows[:1], blank.batch),))
    jax.block_until_ready(send([blank], pipeline.steps_per_call)())
    return send


def _send_batches_once() -> Send:
    """Keeps a batch on the devices for as long as it may be echoed."""
    kept: dict[int, tuple[tuple[int, ...], Sent]] = {}

    def on_devices(echoed: Echoed) -> Sent:
        place = echoed.copy_of[0]
        if place not in kept or kept[place][0] != echoed.copy_of:
            kept[place] = echoed.copy_of, send_all([echoed], 1)()
        return kept[place][1]

    def send(group: list[Echoed], depth: int) -> Callable[[], Sent]:
        joined = _joined([on_devices(each) for each in group], depth)
        return lambda: joined

    return send


class _DeviceBuffer:
    """Sends each read once, and row numbers in place of batches.

    Row r lives on this host's device r modulo their number.
    """

    def __init__(self, pipeline: Pipeline, like: Batch) -> None:
        count, where = jax.local_device_count(), devices.sharding(DEVICE_AXIS)
        # What a step writes, as a rule. More goes in several pieces, so that all have one shape.
        fresh = pipeline.shard_batch_size * pipeline.arm.pace.most_fresh_share
        self._piece = math.ceil(fresh / count) * count
        lead, kind = (count, -(-pipeline.local_rows() // count)), jax.dtypes.canonicalize_dtype
        self._columns = {
            name: jnp.zeros((*lead, *x.shape[1:]), kind(x.dtype), device=where)
            for name, x in like.items()
        }

    def __call__(self, group: list[Echoed], depth: int) -> Callable[[], Sent]:
        sent = [(list(self._pieces(each)), *send_all([each], 1)()) for each in group]
        # Devices exchange rows then, and only the step's thread may have them wait on each other.
        return lambda: _joined([(self._step(new, x["row"]), keys) for new, x, keys in sent], depth)

    def _pieces(self, echoed: Echoed) -> Iterator[tuple[jax.Array, DeviceBatch]]:
        for rows, new in echoed.writes:
            for start in range(0, len(rows), self._piece):
                # The padding writes the last read again.
                part = np.arange(start, start + self._piece).clip(max=len(rows) - 1)
                piece = np.int32(rows[part]), pick(new, part)
                yield devices.shard(jax.tree.map(devices.by_device, piece))

    def _step(self, pieces: list[tuple[jax.Array, DeviceBatch]], rows: jax.Array) -> DeviceBatch:
        for piece in pieces:
            self._columns = devices.settle(_mapped(_write, donated=(0,))(self._columns, *piece))
        return devices.settle(_mapped(_gather)(self._columns, rows))


def _write(columns: DeviceBatch, rows: jax.Array, new: DeviceBatch) -> DeviceBatch:
    count, device = jax.lax.axis_size(DEVICE_AXIS), jax.lax.axis_index(DEVICE_AXIS)
    rows, new = jax.lax.all_gather((rows, new), DEVICE_AXIS, tiled=True)

    def write(column: jax.Array, values: jax.Array) -> jax.Array:
        places = jnp.where(rows % count == device, rows // count, len(column))
        return column.at[places].set(values, mode="drop")

    return jax.tree.map(write, columns, new)


def _gather(columns: DeviceBatch, rows: jax.Array) -> DeviceBatch:
    count, (own,) = jax.lax.axis_size(DEVICE_AXIS), rows
    wanted = jax.lax.all_gather(own, DEVICE_AXIS)

    # Every device answers every request, and the one that asked keeps the owner's answer.
    def gather(column: jax.Array) -> jax.Array:
        answers = jax.lax.all_to_all(column[wanted // count], DEVICE_AXIS, 0, 0)
        return answers[own % count, jnp.arange(len(own))][None]

    return jax.tree.map(gather, columns)


def _padded(items: list[T], depth: int) -> list[T]:
    return items + items[-1:] * (depth - len(items))


def _joined(steps: list[Sent], depth: int) -> Sent:
    """Steps that are on the devices, as one stack."""
    return steps[0] if depth == 1 else _mapped(_concatenate)(*_padded(steps, depth))


def _concatenate(*steps: Sent) -> Sent:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *steps)


_mapped = cache(devices.pmap)
