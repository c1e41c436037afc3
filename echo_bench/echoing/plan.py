"""What a policy is: a maker of plans.

A plan says which read fills which row of the buffer, and which rows make each batch. It is integers
alone, and a function of its seed and its pace. All copies of a read share one row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from echo_bench.echoing.pace import Pace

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


class Plan(Protocol):
    """An endless sequence of moves over a buffer of `capacity` rows."""

    capacity: int

    def __next__(self) -> Move: ...

    def reads(self, moves: int) -> int:
        """How many reads the first `moves` moves take. For some plans it is an upper bound."""

    def drain(self, move: Move, reads: int) -> np.ndarray:
        """The row of each copy still owed when the source ends after `reads` reads, in `move`."""


@dataclass(frozen=True)
class Policy:
    """Which remembered reads make the next batch.

    Attributes:
        plan: `(pace, buffer size, batch size, seed, at_once) ->` a new plan. `at_once` is a hint:
            the examples that are worth planning in one go.
        least_buffer: `(pace, batch size) ->` the smallest buffer that it can work with.
        needs_fixed_factor: Whether it must know in advance how often a read is used.
    """

    name: str
    plan: Callable[[Pace, int, int, Seed, int], Plan]
    least_buffer: Callable[[Pace, int], int] = lambda pace, batch_size: 1
    needs_fixed_factor: bool = False

    def can_follow(self, pace: Pace) -> bool:
        return not (self.needs_fixed_factor and pace.follows_timing)
