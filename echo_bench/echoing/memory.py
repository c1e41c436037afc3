"""Whether a buffer fits in memory, found out before the system ends the process."""

import pickle
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from echo_bench.errors import InputError, format_bytes
from echo_bench.machine import host_memory

# A row's share of the plan: its slot, its read's number, and room to plan the first fill.
_PLAN_BYTES = 48


def size_of(batch: Any) -> int:
    """The bytes of any nest of dicts, tuples and lists, with the Python objects in it."""
    if isinstance(batch, np.ndarray) and batch.dtype.hasobject:
        return batch.nbytes + size_of(batch.tolist())
    if isinstance(batch, str | bytes | int | float):
        return sys.getsizeof(batch)
    if isinstance(batch, list) and batch and isinstance(batch[0], int | float):
        return sys.getsizeof(batch) + len(batch) * sys.getsizeof(batch[0])
    if isinstance(batch, Mapping | list | tuple):
        return sum(map(size_of, batch.values() if isinstance(batch, Mapping) else batch))
    if isinstance(size := getattr(batch, "nbytes", None), int):
        return size
    try:
        return max(sys.getsizeof(batch), len(pickle.dumps(batch)))
    except Exception:
        return sys.getsizeof(batch)


def buffer_bytes(rows: int, row_bytes: int) -> int:
    return rows * (row_bytes + _PLAN_BYTES)


def check_buffer_fits(
    rows: int, row_bytes: int, setting: str, device_memory: int | None = None, kind: str = "buffer"
) -> None:
    """`setting` names what the user asked for, such as 'buffer_size=1000'."""
    needed, present = buffer_bytes(rows, row_bytes), device_memory or host_memory()
    if needed > present:
        has = "'s devices have" if device_memory else " has"
        raise InputError(
            f"{setting} needs {format_bytes(needed)} of memory, at {format_bytes(row_bytes)} an "
            f"entry, and this machine{has} "
            f"{format_bytes(present)}. Use a smaller {kind}."
        )
