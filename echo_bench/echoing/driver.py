"""Moves data as a plan says. The trainer and `echo` both get their batches from here."""

import itertools
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from echo_bench.echoing.buffer import Columns, Feed
from echo_bench.echoing.paced import PacedPlan
from echo_bench.echoing.plan import NO_ROWS, Move, Plan


class Rows(Protocol):
    """Where reads are kept: a `Buffer`, or what stands for one on the devices."""

    def fill(self, rows: np.ndarray, feed: Feed) -> bool: ...

    def gather(self, rows: np.ndarray) -> Columns: ...


class Driver:
    """Follows a new plan from its move number `moves` on. The earlier ones need no data.

    A plan that depends on losses cannot be gone through again, and starts from its `saved` state.

    Attributes:
        moves: The moves so far.
        taken: The reads that have entered the buffer so far.
        drained: The batches since the source ended.
        remembered: The reads that were in the buffer at the start, in rising order.
    """

    def __init__(self, plan: Plan, moves: int = 0, saved: dict[str, Any] | None = None) -> None:
        self.moves, self.taken, self.drained = moves, 0, 0
        self._plan = plan
        # 1 more than the read's number, so that rows which stay empty take no memory.
        read_in_row = np.zeros(plan.capacity if moves else 0, np.int64)
        if saved and isinstance(plan, PacedPlan):
            plan.set_state(saved)
            read_in_row, self.taken = plan.policy.read_in_row, plan.taken
        for move in itertools.islice(plan, 0 if saved else moves):
            read_in_row[move.fill] = np.arange(len(move.fill)) + self.taken + 1
            self.taken += len(move.fill)
        rows = np.flatnonzero(read_in_row)
        self._rows = rows[np.argsort(read_in_row[rows])]
        self.remembered = read_in_row[self._rows] - 1

    def refill(self, buffer: Rows, feed: Feed) -> None:
        """Restores a buffer that was not saved, from a feed that starts with `remembered`."""
        buffer.fill(self._rows, feed)

    def batches(
        self, buffer: Rows, feed: Feed, may_end: bool = False
    ) -> Iterator[tuple[Move, Columns]]:
        """Each move and its batch. If the feed ends, the copies that are still owed follow."""
        earlier = self.taken - feed.taken
        if isinstance(self._plan, PacedPlan) and may_end:
            self._plan.available = feed.available
        for move in self._plan:
            if not buffer.fill(move.fill, feed):
                break
            self.moves, self.taken = self.moves + 1, earlier + feed.taken
            yield move, buffer.gather(move.rows)
        else:
            return
        self.taken = earlier + feed.taken
        owed, size = self._plan.drain(move, self.taken), len(move.rows)
        for start in range(self.drained * size, len(owed), size):
            self.drained += 1
            rows = owed[start : start + size]
            yield Move(NO_ROWS, rows, NO_ROWS, NO_ROWS), buffer.gather(rows)
