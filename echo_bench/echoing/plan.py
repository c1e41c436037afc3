"""What the driver follows.

A plan says which read fills which row of the buffer, and which rows make each batch. It is integers
alone, and a function of its seed and its pace. All copies of a read share one row.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

# The bits that can count the uses of one read.
USE_BITS = 20
NO_ROWS = np.empty(0, np.int64)

Seed = int | list[int]


class Move(NamedTuple):
    """One batch: write the next `len(fill)` reads to the rows `fill`, then gather `rows`.

    Attributes:
        reads: The number of the read in each of `rows`.
        uses: How often each of those has been used before.
        place: Where whole batches are echoed, a number that all copies of one share.
    """

    fill: np.ndarray
    rows: np.ndarray
    reads: np.ndarray
    uses: np.ndarray
    place: int | None = None


class Plan(ABC):
    """A sequence of moves over a buffer of `capacity` rows. Only its source can end it."""

    capacity: int

    def __iter__(self) -> Self:
        return self

    @abstractmethod
    def __next__(self) -> Move: ...

    @abstractmethod
    def reads(self, moves: int) -> int:
        """How many reads the first `moves` moves take. For some plans it is an upper bound."""

    def drain(self, move: Move, reads: int) -> np.ndarray:
        """The row of each copy still owed when the source ends after `reads` reads, in `move`."""
        return NO_ROWS
