"""Refuses a buffer that cannot fit, before the system ends the process for it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from echo_bench.errors import InputError, format_bytes

# A row's share of the plan: its slot, its read's number, and room to plan the first fill.
_PLAN_BYTES = 48
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_memory() -> int:
    """The bytes of memory on this machine, or in this container if that is less."""
    limits = [psutil.virtual_memory().total]
    for file in map(Path, _CGROUP_LIMITS):
        if file.is_file() and (text := file.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def size_of(batch: Any) -> int:
    """The bytes of the arrays in any nest of dicts, tuples and lists."""
    if isinstance(batch, Mapping | list | tuple):
        return sum(map(size_of, batch.values() if isinstance(batch, Mapping) else batch))
    return getattr(batch, "nbytes", 0)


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
