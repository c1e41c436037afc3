"""The rows that `echo` keeps, and the bytes that they really take."""

import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.echoing.buffer import Buffer, Columns, Feed, row_bytes
from echo_bench.echoing.loop.levels import Batches, Level
from echo_bench.echoing.memory import buffer_bytes, size_of
from echo_bench.echoing.options import Options
from echo_bench.echoing.ranks import local_ranks
from echo_bench.echoing.spill import DiskFull
from echo_bench.errors import InputError, format_bytes
from echo_bench.machine import host_memory
from echo_bench.values import size_in_bytes

# By default the ranks of one machine together take this share of its RAM, or of the free disk.
_RAM_SHARE = 0.25
_DISK_SHARE = 0.5
# On a disk, whole batches are freed a file at a time.
_SEGMENTS = 64


def most_bytes(options: Options) -> int:
    if isinstance(options.memory, str):
        return size_in_bytes("memory", options.memory)
    room = _free(options.spill) * _DISK_SHARE if options.spill else host_memory() * _RAM_SHARE
    return int(room / local_ranks())


def rows_that_fit(options: Options, level: Level) -> int:
    """If all are like those of the first batch."""
    memory, size = options.memory, max(level.row_bytes, 1)
    if isinstance(memory, int):
        rows = memory * level.rows // level.batch_size
    else:
        rows = most_bytes(options) // (size if memory else buffer_bytes(1, size))
    if rows < level.rows:
        raise InputError(
            f"memory={memory!r} holds less than one batch, which takes "
            f"{format_bytes(level.rows * size)}. Give more."
        )
    return rows


class Rows:
    """Up to `capacity` rows, or with `flexible` as many as the disk has room for.

    Each row that is in use has a slot of the buffer, and freed slots are used first. So the RAM
    that is taken follows the rows that are held at one time.
    """

    def __init__(
        self, capacity: int, level: Level, options: Options, saved: Any, flexible: bool = False
    ) -> None:
        self._level, self._spill, self.most_bytes = level, options.spill, most_bytes(options)
        if isinstance(level, Batches):
            self._spill, level.segment_bytes = None, self.most_bytes // _SEGMENTS
        self._buffer = self._allocate(capacity, flexible)
        self.capacity, self.bytes_held = self._buffer.capacity, 0
        self._objects = [x for x in self._buffer.columns if x.dtype.hasobject]
        self._number_bytes = row_bytes(x for x in level.like if not x.dtype.hasobject)
        # 1 more than each row's slot, so that rows which stay empty take no memory.
        self._slots, self._bytes = np.zeros((2, self.capacity), np.int64)
        self._free, self._next_slot = np.empty(0, np.int64), 1
        if saved:
            self.fill(saved["held"], Feed([level.restored(saved["columns"])]))

    def fill(self, rows: np.ndarray, feed: Feed) -> bool:
        if not len(rows):
            return True
        if len(new := rows[self._slots[rows] == 0]):
            start, self._next_slot = (
                self._next_slot,
                self._next_slot + max(len(new) - len(self._free), 0),
            )
            free = np.concatenate([self._free, np.arange(start, self._next_slot)])
            self._slots[new], self._free = free[: len(new)], free[len(new) :]
        slots, before = self._slots[rows] - 1, feed.taken
        whole = self._buffer.fill(slots, feed)
        slots = slots[: feed.taken - before]
        sizes = sum(np.fromiter(map(size_of, x[slots]), np.int64) for x in self._objects)
        self._count(slots, sizes + max(self._number_bytes, 1))
        return whole

    def gather(self, rows: np.ndarray) -> Columns:
        return self._buffer.gather(self._slots[rows] - 1)

    def forget(self, rows: np.ndarray) -> None:
        slots, self._slots[rows] = self._slots[rows], 0
        self._free = np.concatenate([self._free, slots])
        self._count(slots - 1, 0)
        for column in self._objects:
            column[slots - 1] = None

    def get_state(self) -> dict[str, Any]:
        if self.bytes_held > host_memory() / 2:
            raise InputError(
                f"A state holds all that is kept, which is {format_bytes(self.bytes_held)} and "
                "over half of this machine's RAM. Give a smaller `memory`."
            )
        held = np.flatnonzero(self._slots)
        held = held[self._bytes[self._slots[held] - 1] > 0]
        return {"held": held, "columns": self._level.saved(self.gather(held))}

    def _count(self, slots: np.ndarray, sizes: Any) -> None:
        self.bytes_held += int((sizes - self._bytes[slots]).sum())
        self._bytes[slots] = sizes

    def _allocate(self, asked: int, flexible: bool) -> Buffer:
        rows, level, spill = asked, self._level, self._spill
        while True:
            try:
                buffer = Buffer(rows, level.like, level.names, spill)
                break
            except DiskFull:
                rows = min(rows * 3 // 4, _free(spill) * 9 // 10 // max(level.row_bytes, 1))
                if not flexible or rows < level.rows:
                    raise
        if rows < asked:
            note = f"The disk of spill={spill} is too full for {asked:,} examples"
            warnings.warn(f"{note}, so echo remembers {rows:,}.", stacklevel=1)
        return buffer


def _free(folder: Path | None) -> int:
    return shutil.disk_usage(folder or "").free
