"""All device mapping: where arrays live, and `pmap`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from echo_bench.errors import InputError, OutOfMemory, format_bytes
from echo_bench.machine import host_memory
from echo_bench.models.pure import DEVICE_AXIS

Devices = tuple[Any, ...]
# PCI identifiers, from v3 to TPU7x.
_GOOGLE = "0x1ae0"
_TPUS = ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")
_OPTIMISED_FROM_BYTES = 500_000_000


def count() -> int:
    return jax.device_count()


def platform() -> str:
    return jax.default_backend()


def best_precision() -> str:
    """bfloat16 where the device computes in it: TPUs, and NVIDIA's GPUs from Ampere on."""
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    ampere = re.fullmatch(r"([89]|\d\d)\.\d+", str(capability))
    return "bfloat16" if platform() == "tpu" or ampere else "float32"


def describe() -> str:
    spread = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{count()} x {jax.devices()[0].device_kind} ({platform()}){spread}"


def memory() -> int:
    """The bytes that one device can hold."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or host_memory() // jax.local_device_count()


def too_small(cause: str, trials: int = 1) -> OutOfMemory:
    """The error for a device that cannot hold so many trials."""
    fewer = f"Set cohort_size below {trials}, or else lower" if trials > 1 else "Lower"
    return OutOfMemory(
        f"The model does not fit in the device's {format_bytes(memory())} of memory: {cause}. "
        f"{fewer} microbatch_size and eval_batch_size, or use a smaller model or a larger device."
    )


@contextmanager
def fitting(trials: int = 1) -> Iterator[None]:
    """Turns running out of memory into a message. XLA has no class of errors for that."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        said = re.search("(?i)(RESOURCE_EXHAUSTED|out of memory).*", str(error))
        if isinstance(error, InputError | OutOfMemory) or not (
            said or isinstance(error, MemoryError)
        ):
            raise
        cause = said[0] if said else str(error) or "an allocation failed"
        raise too_small(cause.rstrip(". "), trials) from error


def idle_accelerator(root: Path = Path("/")) -> str | None:
    """The extra that this machine's accelerator needs, if JAX fell back to the CPU."""
    if platform() != "cpu" or os.environ.get("JAX_PLATFORMS") == "cpu":
        return None
    if any((root / "dev").glob("nvidia[0-9]*")):
        return "cuda"
    for vendor in root.glob("sys/bus/pci/devices/*/vendor"):
        device = vendor.with_name("device").read_text().strip()
        if vendor.read_text().strip() == _GOOGLE and device in _TPUS:
            return "tpu"
    return None


def settle(result: Any) -> Any:
    """Waits for a result of several CPU devices, which deadlock in an all-reduce if calls queue."""
    may_queue = platform() != "cpu" or count() == 1 or _is_on_one(result)
    return result if may_queue else jax.block_until_ready(result)


def replicate(tree: Any) -> Any:
    """A copy of the arrays on every device."""
    return jax.device_put(tree, sharding())


def to_host(arrays: dict[int, Any], earlier: dict[int, Any]) -> dict[int, Any]:
    """A copy of each trial's arrays on the host. It may take the memory of an `earlier` one."""
    if platform() != "cpu":
        return jax.device_get(arrays)
    # A view would make the next step find new memory, which costs more than a copy into old.
    copies = {i: earlier.get(i) or jax.tree.map(np.empty_like, x) for i, x in arrays.items()}
    jax.tree.map(np.copyto, copies, arrays)
    return copies


def shard(tree: Any) -> Any:
    """Gives each device one entry of the arrays' first axis."""
    return jax.device_put(tree, sharding(DEVICE_AXIS))


def zeros(rows: int, like: Any) -> Any:
    """`rows` blank examples like those of a batch on each device, made there."""
    lead, where = (jax.local_device_count(), rows), sharding(DEVICE_AXIS)

    def blank(x: np.ndarray) -> jax.Array:
        dtype = jax.dtypes.canonicalize_dtype(x.dtype)
        return jnp.zeros((*lead, *x.shape[1:]), dtype, device=where)

    return jax.tree.map(blank, like)


def by_device(batch: np.ndarray) -> np.ndarray:
    """Adds a first axis of devices, each with a contiguous slice of the batch."""
    return batch.reshape(jax.local_device_count(), -1, *batch.shape[1:])


def spread(batch: Mapping[str, np.ndarray]) -> Any:
    """Gives each device its slice of a batch."""
    return shard({name: by_device(values) for name, values in batch.items()})


def collect(values: jax.Array) -> np.ndarray:
    """The opposite of `shard` and `by_device`."""
    return np.asarray(values).reshape(-1, *values.shape[2:])


def map_init(function: Callable[..., Any], weight_bytes: int) -> Any:
    """Compiles a function whose results every device holds."""
    # It runs once a trial, so for all but a large model optimising costs more than it saves.
    plain = platform() == "cpu" and weight_bytes < _OPTIMISED_FROM_BYTES
    quickly = {"xla_backend_optimization_level": 0} if plain else {}
    return jax.jit(function, out_shardings=sharding(), compiler_options=quickly)


@cache
def map_local(function: Callable[..., Any], donated: tuple[int, ...] = ()) -> Any:
    """Maps a module's function over this host's devices, once for all callers."""
    return pmap(function, donated)


def pmap(
    function: Callable[..., Any], donated: tuple[int, ...] = (), on: Devices = (), **axes: Any
) -> Any:
    """Maps a function over these devices, by default all of this host's."""
    on = on or tuple(jax.local_devices())
    mapped = jax.pmap(function, DEVICE_AXIS, donate_argnums=donated, devices=on, **axes)
    # pmap walks its arguments in Python on every call, which only several hosts have need of.
    if jax.process_count() > 1:
        return mapped
    results = sharding(on=on) if axes.get("out_axes", 0) is None else sharding(DEVICE_AXIS, on=on)

    # `jit(mapped)` would take over pmap's own `lower`, whose result a call cannot reuse.
    def call(*arguments: Any) -> Any:
        return mapped(*arguments)

    return jax.jit(call, donate_argnums=donated, out_shardings=results)


def _is_on_one(tree: Any) -> bool:
    first = next((leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)), None)
    return first is None or len(first.devices()) == 1


@cache
def sharding(*axes: str, on: Devices = ()) -> NamedSharding:
    mesh = Mesh(np.array(on or jax.local_devices()), (DEVICE_AXIS,))
    return NamedSharding(mesh, PartitionSpec(*axes))
