"""Several processes that act as one. All must make the same calls here, in the same order."""

import os
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from echo_bench import values
from echo_bench.errors import InputError

T = TypeVar("T")

_VARIABLES = ("ECHO_BENCH_COORDINATOR", "ECHO_BENCH_PROCESSES", "ECHO_BENCH_PROCESS_ID")
_PATIENCE = "ECHO_BENCH_CONNECT_SECONDS"
# Messages are padded to a power of two of at least this, since each length compiles a collective.
_LEAST_BYTES = 4096
_HEADER_BYTES = 8


def connect() -> None:
    """Joins the other hosts: those that the environment names, or those that JAX detects."""
    address, processes, process = (os.environ.get(name, "") for name in _VARIABLES)
    options: dict[str, Any] = {}
    if address or processes or process:
        if not (":" in address and processes.isdigit() and process.isdigit()):
            raise InputError(
                f"Set all of {', '.join(_VARIABLES)}, such as to host:1234, 2 and 0, or none."
            )
        loopback = address.startswith(("127.", "localhost:", "[::1]"))
        options = {
            "coordinator_address": address,
            "num_processes": int(processes),
            "process_id": int(process),
            "coordinator_bind_address": address if loopback else None,
            "cluster_detection_method": "deactivate",
        }
    if seconds := os.environ.get(_PATIENCE):
        options["initialization_timeout"] = values.whole(1, 86_400)(_PATIENCE, seconds)
    try:
        jax.distributed.initialize(**options)
    except ValueError as error:
        raise InputError(
            f"--distributed cannot find the other hosts ({error}). Run it on a TPU slice or under "
            f"srun, or set {', '.join(_VARIABLES)}."
        ) from error


def count() -> int:
    return jax.process_count()


def index() -> int:
    return jax.process_index()


def share(total: int) -> range:
    """This host's contiguous part of `total` things. Parts may be uneven, or empty."""
    return range(total * index() // count(), total * (index() + 1) // count())


def joined(own: list[Any]) -> list[Any]:
    """All hosts' lists as one, in the hosts' order. All hosts must call it."""
    return [item for items in gather(own) for item in items]


def gather(value: T) -> list[T]:
    """Each host's value, in the order of the hosts."""
    if count() == 1:
        return [value]
    message = _pack(value)
    rows = multihost_utils.process_allgather(_padded(message, _LEAST_BYTES))
    if (longest := max(map(_length, rows))) > _LEAST_BYTES:
        rows = multihost_utils.process_allgather(_padded(message, longest))
    return [_unpack(row) for row in rows]


def on_first(function: Callable[..., T], *arguments: Any) -> T:
    """Calls `function` on the first host alone. All get its result, or its error."""
    if count() == 1:
        return function(*arguments)
    outcome: tuple[Any, Exception | None] = (None, None)
    if index() == 0:
        try:
            outcome = (function(*arguments), None)
        except (InputError, OSError) as error:
            outcome = (None, error)
    message = _pack(outcome)
    row = multihost_utils.broadcast_one_to_all(_padded(message, _LEAST_BYTES))
    if _length(row) > _LEAST_BYTES:
        row = multihost_utils.broadcast_one_to_all(_padded(message, _length(row)))
    result, failure = _unpack(row)
    if failure:
        raise failure
    return result


def _pack(value: Any) -> bytes:
    body = pickle.dumps(value)
    return (len(body) + _HEADER_BYTES).to_bytes(_HEADER_BYTES) + body


def _padded(message: bytes, length: int) -> np.ndarray:
    size = 1 << (length - 1).bit_length()
    return np.frombuffer(message[:size].ljust(size, b"\0"), np.uint32)


def _length(row: np.ndarray) -> int:
    return int.from_bytes(row[: _HEADER_BYTES // row.itemsize].tobytes())


def _unpack(row: np.ndarray) -> Any:
    return pickle.loads(row.tobytes()[_HEADER_BYTES : _length(row)])
