"""Where a trial runs: on all devices, each with a slice of the batch, or on one with all of it.

Either way its functions are called on batches that are sliced among this host's devices.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Protocol

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from echo_bench.models.pure import DEVICE_AXIS
from echo_bench.training import devices, hosts

ALL_DEVICES, ONE_DEVICE = "all_devices", "one_device"
_STEP = {"donated": (2,), "in_axes": (0, None, None), "out_axes": None}


class Placement(Protocol):
    def map_step(self, function: Callable[..., Any]) -> Any:
        """Maps `(batches, count, state) -> (state, losses)`, reusing the state's memory."""

    def map_measure(self, function: Callable[..., Any]) -> Any:
        """Maps `(batch, state) -> rows`, on this host alone, so that hosts' shares may differ."""

    def arrange(self, states: Sequence[Any]) -> list[Any]:
        """These trials' states, each where it is to run."""

    @property
    def places(self) -> int:
        """How many trials run at once."""


def placement_of(name: str) -> Placement:
    if name == ONE_DEVICE and devices.count() > 1 and hosts.count() == 1:
        return _OneDevice()
    return _AllHosts() if hosts.count() > 1 else _AllDevices()


class _Routed:
    """A compiled function. `route` gives it, and its arguments as it takes them."""

    def __init__(self, route: Callable[..., tuple[Any, ...]]) -> None:
        self._route = route

    def __call__(self, *arguments: Any) -> Any:
        function, *routed = self._route(*arguments)
        return function(*routed)

    def lower(self, *arguments: Any) -> Any:
        function, *routed = self._route(*arguments)
        return function.lower(*routed)


class _Latest:
    """Converts a batch once, for all the trials that are given it in turn."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert, self._latest = convert, (None, None)

    def __call__(self, batch: Any) -> Any:
        if (latest := self._latest)[0] is not batch:
            latest = self._latest = batch, self._convert(batch)
        return latest[1]


class _AllDevices:
    places = 1

    def map_step(self, function: Callable[..., Any]) -> Any:
        return devices.pmap(function, **_STEP)  # type: ignore[arg-type]

    def map_measure(self, function: Callable[..., Any]) -> Any:
        return devices.pmap(function, in_axes=(0, None))

    def arrange(self, states: Sequence[Any]) -> list[Any]:
        return list(states)


class _AllHosts(_AllDevices):
    """Across hosts, `pmap` converts all of the state at every call. Here that is done once."""

    def map_step(self, function: Callable[..., Any]) -> Any:
        in_order = sorted(jax.devices(), key=lambda device: device.process_index)
        mesh = Mesh(np.array(in_order), (DEVICE_AXIS,))
        sliced, whole = PartitionSpec(DEVICE_AXIS), PartitionSpec()

        def step(batches: Any, count: Any, state: Any) -> Any:
            return function(jax.tree.map(lambda x: x[0], batches), count, state)

        mapped = jax.shard_map(
            step, mesh=mesh, in_specs=(sliced, whole, whole), out_specs=whole, check_vma=False
        )
        compiled = jax.jit(mapped, donate_argnums=2)
        join = _Latest(partial(_viewed, NamedSharding(mesh, sliced), hosts.count()))
        share = partial(_viewed, NamedSharding(mesh, whole), 1)

        def route(batches: Any, count: Any, state: Any) -> tuple[Any, ...]:
            state = share(state) if state.counters.is_fully_addressable else state
            return compiled, join(batches), share(count), state

        return _Routed(route)

    def map_measure(self, function: Callable[..., Any]) -> Any:
        compiled, own = super().map_measure(function), partial(_viewed, devices.sharding(), 1)
        return _Routed(lambda batch, state: (compiled, batch, own(state)))


class _OneDevice:
    def __init__(self) -> None:
        self.places = jax.local_device_count()

    def map_step(self, function: Callable[..., Any]) -> Any:
        on = cache(lambda device: devices.pmap(function, on=(device,), **_STEP))  # type: ignore[arg-type]
        whole, counts = _Latest(_whole_stack), _Latest(_copies)

        def route(batches: Any, count: Any, state: Any) -> tuple[Any, ...]:
            device = _device_of(state)
            return on(device), whole(batches)[device], counts(count)[device], state

        return _Routed(route)

    def map_measure(self, function: Callable[..., Any]) -> Any:
        on = cache(lambda device: devices.pmap(function, in_axes=(0, None), on=(device,)))
        whole = _Latest(lambda batch: _copies(devices.settle(_gatherer(0)(batch))))
        return _Routed(lambda x, state: (on(_device_of(state)), whole(x)[_device_of(state)], state))

    def arrange(self, states: Sequence[Any]) -> list[Any]:
        """A state moves only to even out the devices, as when other trials have ended."""
        homes: dict[Any, list[int]] = {device: [] for device in jax.local_devices()}
        for index, state in enumerate(states):
            homes[_device_of(state)].append(index)
        while len(fullest := max(homes.values(), key=len)) > len(min(homes.values(), key=len)) + 1:
            min(homes.values(), key=len).append(fullest.pop())
        wanted = {i: devices.sharding(on=(device,)) for device, own in homes.items() for i in own}
        return [
            x if x.counters.sharding == wanted[i] else jax.device_put(x, wanted[i], may_alias=False)
            for i, x in enumerate(states)
        ]


def _device_of(state: Any) -> Any:
    return min(state.counters.devices(), key=lambda device: device.id)


def _viewed(sharding: NamedSharding, longer: int, tree: Any) -> Any:
    """The same memory as arrays over other devices, whose first axis is so many times longer."""

    def view(array: jax.Array) -> jax.Array:
        shape = (*(longer * size for size in array.shape[:1]), *array.shape[1:])
        parts = [shard.data for shard in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(shape, sharding, parts)

    return jax.tree.map(view, tree)


@cache
def _gatherer(axis: int) -> Any:
    """Joins the devices' slices along an axis of each. Every device then holds the whole."""

    def gather(array: jax.Array) -> jax.Array:
        moved = jax.numpy.moveaxis(array, 0, axis)
        return moved.reshape(1, *moved.shape[:axis], -1, *moved.shape[axis + 2 :])

    def gather_all(batch: Any) -> Any:
        # An entry without examples holds each device's share of a sum.
        return {k: gather(x) if x.ndim > axis + 1 else x.sum(0)[None] for k, x in batch.items()}

    return jax.jit(gather_all, out_shardings=devices.sharding())


def _whole_stack(batches: Any) -> dict[Any, Any]:
    return _copies(devices.settle(_gatherer(1)(batches)))


def _copies(tree: Any) -> dict[Any, Any]:
    """Each device's copy of arrays that all of them hold."""
    leaves, structure = jax.tree.flatten(tree)
    by_device = [{shard.device: shard.data for shard in x.addressable_shards} for x in leaves]
    return {x: jax.tree.unflatten(structure, [each[x] for each in by_device]) for x in by_device[0]}
