"""Moves data as a plan says. The trainer and `echo` both get their batches from here."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from echo_bench.echoing.buffer import Columns, Feed
from echo_bench.echoing.plan import NO_ROWS, Move, Plan


class Rows(Protocol):
    """Where reads are kept: a `Buffer`, or what stands for one on the devices."""

    def fill(self, rows: np.ndarray, feed: Feed) -> bool: ...

    def gather(self, rows: np.ndarray) -> Columns: ...


class Driver:
    """Follows a new plan from its move number `moves` on. The earlier ones need no data.

    Attributes:
        moves: The moves so far.
        taken: The reads that have entered the buffer so far.
        drained: The batches since the source ended.
        remembered: The reads that were in the buffer at the start, in rising order.
    """

    def __init__(self, plan: Plan, moves: int = 0) -> None:
        self.moves, self.taken, self.drained = moves, 0, 0
        self._plan = plan
        read_in_row = np.full(plan.capacity if moves else 0, -1)
        for _ in range(moves):
            fill = next(plan).fill
            read_in_row[fill] = np.arange(self.taken, self.taken + len(fill))
            self.taken += len(fill)
        self._rows = np.argsort(read_in_row)[np.count_nonzero(read_in_row < 0) :]
        self.remembered = read_in_row[self._rows]

    def refill(self, buffer: Rows, feed: Feed) -> None:
        """Restores a buffer that was not saved, from a feed that starts with `remembered`."""
        buffer.fill(self._rows, feed)

    def batches(self, buffer: Rows, feed: Feed) -> Iterator[tuple[Move, Columns]]:
        """Each move and its batch. If the feed ends, the copies that are still owed follow."""
        earlier = self.taken - feed.taken
        while buffer.fill((move := next(self._plan)).fill, feed):
            self.moves, self.taken = self.moves + 1, earlier + feed.taken
            yield move, buffer.gather(move.rows)
        self.taken = earlier + feed.taken
        owed, size = self._plan.drain(move, self.taken), len(move.rows)
        for start in range(self.drained * size, len(owed), size):
            self.drained += 1
            rows = owed[start : start + size]
            yield Move(NO_ROWS, rows, NO_ROWS, NO_ROWS), buffer.gather(rows)
