"""Refuses a buffer that cannot fit, before the system ends the process for it."""

from pathlib import Path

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


def buffer_bytes(rows: int, row_bytes: int) -> int:
    return rows * (row_bytes + _PLAN_BYTES)


def check_buffer_fits(rows: int, row_bytes: int, setting: str) -> None:
    """`setting` names what the user asked for, such as 'buffer_size=1000'."""
    needed, present = buffer_bytes(rows, row_bytes), host_memory()
    if needed > present:
        raise InputError(
            f"{setting} needs {format_bytes(needed)} of memory, at {format_bytes(row_bytes)} an "
            f"entry, and this machine has {format_bytes(present)}. Use a smaller buffer."
        )
