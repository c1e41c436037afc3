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
from echo_bench.echoing.plan import NO_ROWS
from echo_bench.echoing.policy import forgets_oldest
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
    """Up to `capacity` rows, or with `flexible` as many as the disk has room for."""

    def __init__(
        self, capacity: int, level: Level, options: Options, saved: Any, flexible: bool = False
    ) -> None:
        self._level, self._spill, self.most_bytes = level, options.spill, most_bytes(options)
        if isinstance(level, Batches):
            self._spill, level.segment_bytes = None, self.most_bytes // _SEGMENTS
        self._buffer = self._allocate(capacity, flexible)
        self.capacity = self._buffer.capacity
        self._number_bytes = row_bytes(x for x in level.like if not x.dtype.hasobject)
        self._objects = [x for x in self._buffer.columns if x.dtype.hasobject]
        # The bytes of each slot's objects, their sum, and the slots that have been written.
        self._bytes, self._object_bytes, self._top = np.zeros(self.capacity, np.int64), 0, 0
        # Where rows are forgotten, each has a slot, and freed slots are used first. So the RAM that
        # is taken follows the rows held. The array has 1 more than the slot, and so starts empty.
        self._forgets = forgets_oldest(options.policy)
        self._slots, self._free, self._top_row = np.zeros(self.capacity, np.int64), NO_ROWS, 0
        if saved:
            self.fill(saved["held"], Feed([level.restored(saved["columns"])]))

    @property
    def bytes_held(self) -> int:
        return self._object_bytes + self._number_bytes * (self._top - len(self._free))

    def fill(self, rows: np.ndarray, feed: Feed) -> bool:
        if not len(rows):
            return True
        if self._forgets and len(new := rows[self._slots[rows] == 0]):
            unused = np.arange(self._top, self._top + len(new) - len(self._free))
            free = np.concatenate([self._free, unused])
            self._top_row = max(self._top_row, int(new.max()) + 1)
            self._slots[new], self._free = free[: len(new)] + 1, free[len(new) :]
        slots, before = self._slots_of(rows), feed.taken
        if self._top < self.capacity:
            self._top = max(self._top, int(slots.max()) + 1)
        whole = self._buffer.fill(slots, feed)
        if self._objects:
            slots = slots[: feed.taken - before]
            sizes = (np.fromiter(map(size_of, x[slots]), np.int64) for x in self._objects)
            self._count(slots, np.maximum(sum(sizes), 1))
        return whole

    def gather(self, rows: np.ndarray) -> Columns:
        return self._buffer.gather(self._slots_of(rows))

    def forget(self, rows: np.ndarray) -> None:
        slots, self._slots[rows] = self._slots_of(rows), 0
        self._free = np.concatenate([self._free, slots])
        for column in self._objects:
            column[slots] = None
            self._count(slots, 0)

    def get_state(self) -> dict[str, Any]:
        if self.bytes_held > host_memory() / 2:
            raise InputError(
                f"A state holds all that is kept, which is {format_bytes(self.bytes_held)} and "
                "over half of this machine's RAM. Give a smaller `memory`."
            )
        held = (
            np.flatnonzero(self._slots[: self._top_row]) if self._forgets else np.arange(self._top)
        )
        held = held[self._bytes[self._slots_of(held)] > 0] if self._objects else held
        return {"held": held, "columns": self._level.saved(self.gather(held))}

    def _slots_of(self, rows: np.ndarray) -> np.ndarray:
        return self._slots[rows] - 1 if self._forgets else rows

    def _count(self, slots: np.ndarray, sizes: Any) -> None:
        self._object_bytes += int((sizes - self._bytes[slots]).sum())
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
