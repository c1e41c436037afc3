"""Where a trial runs: on all devices, each with a slice of the batch, or on one with all of it.

Either way its functions are called on batches that are sliced among this host's devices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from echo_bench.models.pure import DEVICE_AXIS, PyTree
from echo_bench.models.task import DeviceBatch
from echo_bench.training import devices, hosts
from echo_bench.training.devices import Compiled, Function
from echo_bench.training.step import State

ALL_DEVICES, ONE_DEVICE = "all_devices", "one_device"
_map_step = partial(devices.pmap, donated=(2,), in_axes=(0, None, None), out_axes=None)
_map_measure = partial(devices.pmap, in_axes=(0, None))


class Placement:
    """On all devices of one host. `places` is how many trials run at once."""

    places = 1

    def map_step(self, function: Function) -> Compiled:
        """Maps `(batches, count, state) -> (state, losses)`, reusing the state's memory."""
        return _map_step(function)

    def map_measure(self, function: Function) -> Compiled:
        """Maps `(batch, state) -> rows`, on this host alone, so that hosts' shares may differ."""
        return _map_measure(function)

    def map_frozen_step(self, function: Function, frozen: Callable[[], PyTree]) -> Compiled:
        """Likewise, but the state gets `frozen` parameters, whose memory no trial may reuse."""

        def step(batches: DeviceBatch, shared: tuple[jax.Array, PyTree], state: State) -> PyTree:
            state, losses = function(batches, shared[0], state._replace(frozen=shared[1]))
            return state._replace(frozen=None), losses

        mapped = self.map_step(step)
        return _Routed(lambda x, n, state: (mapped, x, (n, frozen()), state._replace(frozen=None)))

    def arrange(self, states: Sequence[State]) -> list[State]:
        """These trials' states, each where it is to run."""
        return list(states)

    def beside(self, state: State, tree: PyTree) -> PyTree:
        """Of arrays that every device holds, the copy where this trial runs."""
        return tree


def placement_of(name: str) -> Placement:
    if hosts.count() > 1:
        return _AllHosts()
    return _OneDevice() if name == ONE_DEVICE and devices.count() > 1 else Placement()


class _AllHosts(Placement):
    """Across hosts, `pmap` converts all of the state at every call. Here that is done once."""

    def map_step(self, function: Function) -> Compiled:
        in_order = sorted(jax.devices(), key=lambda device: device.process_index)
        mesh = Mesh(np.array(in_order), (DEVICE_AXIS,))
        sliced, whole = PartitionSpec(DEVICE_AXIS), PartitionSpec()

        def step(batches: DeviceBatch, count: jax.Array, state: State) -> PyTree:
            return function(jax.tree.map(lambda x: x[0], batches), count, state)

        mapped = jax.shard_map(
            step, mesh=mesh, in_specs=(sliced, whole, whole), out_specs=whole, check_vma=False
        )
        compiled = jax.jit(mapped, donate_argnums=2)
        join = _once_a_batch(partial(_viewed, NamedSharding(mesh, sliced), hosts.count()))
        share = partial(_viewed, NamedSharding(mesh, whole), 1)

        def route(batches: DeviceBatch, count: jax.Array, state: State) -> tuple[PyTree, ...]:
            state = share(state) if state.counters.is_fully_addressable else state
            return compiled, join(batches), share(count), state

        return _Routed(route)

    def map_measure(self, function: Function) -> Compiled:
        compiled, own = _map_measure(function), partial(_viewed, devices.sharding(), 1)
        return _Routed(lambda batch, state: (compiled, batch, own(state)))


class _OneDevice(Placement):
    def __init__(self) -> None:
        self.places = jax.local_device_count()

    def map_step(self, function: Function) -> Compiled:
        on = cache(lambda device: _map_step(function, on=(device,)))
        whole, counts = _once_a_batch(partial(_whole_copies, 1)), _once_a_batch(_copies)

        def route(batches: DeviceBatch, count: jax.Array, state: State) -> tuple[PyTree, ...]:
            device = _device_of(state)
            return on(device), whole(batches)[device], counts(count)[device], state

        return _Routed(route)

    def map_measure(self, function: Function) -> Compiled:
        on = cache(lambda device: _map_measure(function, on=(device,)))
        whole = _once_a_batch(partial(_whole_copies, 0))
        return _Routed(lambda x, state: (on(_device_of(state)), whole(x)[_device_of(state)], state))

    def beside(self, state: State, tree: PyTree) -> PyTree:
        return _copies(tree)[_device_of(state)]

    def arrange(self, states: Sequence[State]) -> list[State]:
        """A state moves only to even out the devices, as when other trials have ended."""
        homes: dict[object, list[int]] = {device: [] for device in jax.local_devices()}
        for index, state in enumerate(states):
            homes[_device_of(state)].append(index)
        while len(fullest := max(homes.values(), key=len)) > len(min(homes.values(), key=len)) + 1:
            min(homes.values(), key=len).append(fullest.pop())
        wanted = {i: devices.sharding(on=(device,)) for device, own in homes.items() for i in own}
        return [
            x if x.counters.sharding == wanted[i] else jax.device_put(x, wanted[i], may_alias=False)
            for i, x in enumerate(states)
        ]


@dataclass(frozen=True)
class _Routed:
    """A compiled function. `route` gives it, and its arguments as it takes them."""

    route: Function

    def __call__(self, *arguments: PyTree) -> PyTree:
        function, *routed = self.route(*arguments)
        return function(*routed)

    def lower(self, *arguments: PyTree) -> jax.stages.Lowered:
        function, *routed = self.route(*arguments)
        return function.lower(*routed)


def _once_a_batch(convert: Function) -> Callable[[object], PyTree]:
    """Converts a batch once, for all the trials that are given it in turn."""
    latest: tuple[object, object] = None, None

    def converted(batch: object) -> object:
        nonlocal latest
        if (found := latest)[0] is not batch:
            found = latest = batch, convert(batch)
        return found[1]

    return converted


def _device_of(state: State) -> object:
    return min(state.counters.devices(), key=lambda device: device.id)


def _viewed(sharding: NamedSharding, longer: int, tree: PyTree) -> PyTree:
    """The same memory as arrays over other devices, whose first axis is so many times longer."""

    def view(array: jax.Array) -> jax.Array:
        shape = (*(longer * size for size in array.shape[:1]), *array.shape[1:])
        parts = [shard.data for shard in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(shape, sharding, parts)

    return jax.tree.map(view, tree)


@cache
def _gatherer(axis: int) -> Function:
    """Joins the devices' slices along an axis of each. Every device then holds the whole."""

    def gather(array: jax.Array) -> jax.Array:
        # An entry without examples holds each device's share of a sum.
        if array.ndim <= axis + 1:
            return array.sum(0)[None]
        moved = jax.numpy.moveaxis(array, 0, axis)
        return moved.reshape(1, *moved.shape[:axis], -1, *moved.shape[axis + 2 :])

    return jax.jit(partial(jax.tree.map, gather), out_shardings=devices.sharding())


def _whole_copies(axis: int, batch: DeviceBatch) -> dict[object, PyTree]:
    return _copies(devices.settle(_gatherer(axis)(batch)))


def _copies(tree: PyTree) -> dict[object, PyTree]:
    """Each device's copy of arrays that all of them hold."""
    leaves, structure = jax.tree.flatten(tree)
    by_device = [{shard.device: shard.data for shard in x.addressable_shards} for x in leaves]
    return {x: jax.tree.unflatten(structure, [each[x] for each in by_device]) for x in by_device[0]}
