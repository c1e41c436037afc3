"""The shuffle buffer in device memory. Row r lives on this host's device r modulo their number."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.models.pure import DEVICE_AXIS
from echo_bench.training import devices


class DeviceBuffer:
    """`capacity` rows of examples like those of `like`, written `piece` reads at a time."""

    def __init__(self, capacity: int, like: Batch, piece: int) -> None:
        count = jax.local_device_count()
        self._piece = -(-piece // count) * count
        self._rows = devices.zeros(-(-capacity // count), like)

    def send(self, rows: np.ndarray, new: Batch) -> Iterator[Any]:
        """Moves reads to the devices, in pieces of one shape. It writes nothing yet."""
        for start in range(0, len(rows), self._piece):
            # The padding writes the last read again.
            part = np.arange(start, start + self._piece).clip(max=len(rows) - 1)
            piece = np.int32(rows[part]), {name: values[part] for name, values in new.items()}
            yield devices.shard(jax.tree.map(devices.by_device, piece))

    def advance(self, pieces: list[Any], rows: jax.Array) -> Any:
        """Writes what `send` sent, and then gathers a stack of one batch."""
        for piece in pieces:
            self._rows = devices.map_local(_write, donated=(0,))(self._rows, *piece)
            devices.settle(self._rows)
        return devices.settle(devices.map_local(_gather)(self._rows, rows))


def _write(buffer: Any, rows: jax.Array, new: Any) -> Any:
    count, device = jax.lax.axis_size(DEVICE_AXIS), jax.lax.axis_index(DEVICE_AXIS)
    rows, new = jax.lax.all_gather((rows, new), DEVICE_AXIS, tiled=True)

    def write(column: jax.Array, values: jax.Array) -> jax.Array:
        places = jnp.where(rows % count == device, rows // count, len(column))
        return column.at[places].set(values, mode="drop")

    return jax.tree.map(write, buffer, new)


def _gather(buffer: Any, rows: jax.Array) -> Any:
    count, (own,) = jax.lax.axis_size(DEVICE_AXIS), rows
    wanted = jax.lax.all_gather(own, DEVICE_AXIS)

    # Every device answers every request, and the one that asked keeps the owner's answer.
    def gather(column: jax.Array) -> jax.Array:
        answers = jax.lax.all_to_all(column[wanted // count], DEVICE_AXIS, 0, 0)
        return answers[own % count, jnp.arange(len(own))][None]

    return jax.tree.map(gather, buffer)
