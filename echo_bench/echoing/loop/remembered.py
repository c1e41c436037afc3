"""What `echo` keeps from one epoch to the next, under a policy that has a memory."""

import shutil
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.echoing.adapters.levels import Batches, Examples
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.buffer import Buffer, Feed
from echo_bench.echoing.memory import buffer_bytes, check_buffer_fits, local_ranks
from echo_bench.echoing.pace import Pace
from echo_bench.echoing.paced import PacedPlan
from echo_bench.echoing.spill import DiskFull
from echo_bench.errors import InputError, format_bytes
from echo_bench.machine import host_memory
from echo_bench.values import size_in_bytes

# By default the ranks of one machine together take this share of its RAM, or of the free disk.
_RAM_SHARE = 0.25
_DISK_SHARE = 0.5


@dataclass
class Remembered:
    """The plan and the rows. They are made when the source's first batch is known.

    Users keep its states in their checkpoints, so their keys stay as they are.
    """

    arm: Arm
    seed: int
    memory: int | str | None
    spill: Path | None
    saved: dict[str, Any] | None = None
    plan: PacedPlan | None = None
    first: Any = None
    # Each ended epoch's moves, reads and record of its pace, from which the plan follows.
    _epochs: list[tuple[int, int, str]] = field(default_factory=list)

    def first_batch(self, of_epoch: Any) -> Any:
        """The batch whose layout and size hold for all epochs."""
        if self.first is None:
            self.first = self.saved["first"] if self.saved else of_epoch
        return self.first

    def open(
        self, level: Examples | Batches, pace: Pace, resumed: bool
    ) -> tuple[PacedPlan, Buffer]:
        """For a new epoch, or if `resumed`, for the one that the saved state was in."""
        if self.plan is None:
            saved, self.saved, self._row_bytes = self.saved, None, level.row_bytes
            self._buffer = self._allocate(level, saved["capacity"] if saved else None)
            plan = self.arm.plan(pace, self._buffer.capacity, level.rows, self.seed)
            assert isinstance(plan, PacedPlan)
            self.plan = plan
            if saved:
                self._restore(plan, saved, pace if resumed else None)
            if resumed or not saved:
                return plan, self._buffer
        self._epochs.append(_progress(self.plan))
        self.plan.start_epoch(pace)
        return self.plan, self._buffer

    def get_state(self) -> dict[str, Any] | None:
        if (plan := self.plan) is None:
            return self.saved
        rows = plan.policy.rows_in_use
        if (size := rows * self._row_bytes) > host_memory() / 2:
            raise InputError(
                f"A state holds all that is remembered, which is {format_bytes(size)} and over "
                "half of this machine's RAM. Give a smaller `memory`."
            )
        return {
            "first": self.first,
            "capacity": plan.capacity,
            "rows": self._buffer.gather(np.arange(rows)),
            "epochs": [*self._epochs, _progress(plan)],
            "plan": plan.get_state() if plan.policy.needs_losses else None,
        }

    def _restore(self, plan: PacedPlan, saved: dict[str, Any], last_pace: Pace | None) -> None:
        self._buffer.fill(np.arange(len(saved["rows"][0])), Feed([saved["rows"]]))
        self._epochs = list(saved["epochs"][:-1])
        for number, (moves, reads, record) in enumerate(saved["epochs"]):
            is_last = number == len(self._epochs)
            plan.start_epoch(last_pace if is_last and last_pace else plan.pace.start(record))
            plan.available = lambda count, reads=reads: min(count, reads - plan.fresh)  # type: ignore[misc]
            for _ in range(0 if saved["plan"] else moves):
                next(plan)
        if saved["plan"]:
            plan.set_state(saved["plan"])

    def _allocate(self, level: Examples | Batches, saved_rows: int | None) -> Buffer:
        rows = asked = saved_rows or self._rows(level)
        if rows < level.rows:
            raise InputError(
                f"memory={self.memory!r} holds less than one batch, which takes "
                f"{format_bytes(level.rows * level.row_bytes)}. Give more."
            )
        if self.spill is None:
            check_buffer_fits(rows, level.row_bytes, f"memory={self.memory!r}", kind="memory")
        while True:
            try:
                buffer = level.buffer(rows, self.spill)
                break
            except DiskFull:
                rows = min(rows * 3 // 4, self._free_disk() * 9 // 10 // max(level.row_bytes, 1))
                # A saved plan holds only for its own cap.
                if saved_rows or rows < level.rows:
                    raise
        if rows < asked:
            note = f"The disk of spill={self.spill} is too full for {asked:,} examples"
            warnings.warn(f"{note}, so echo remembers {rows:,}.", stacklevel=1)
        return buffer

    def _rows(self, level: Examples | Batches) -> int:
        if isinstance(self.memory, int):
            return self.memory * level.rows // level.batch_size
        if self.memory:
            return size_in_bytes("memory", self.memory) // max(level.row_bytes, 1)
        room = self._free_disk() * _DISK_SHARE if self.spill else host_memory() * _RAM_SHARE
        return int(room / local_ranks()) // buffer_bytes(1, level.row_bytes)

    def _free_disk(self) -> int:
        return shutil.disk_usage(self.spill or "").free


def _progress(plan: PacedPlan) -> tuple[int, int, str]:
    return plan.moves, plan.fresh, plan.pace.record
