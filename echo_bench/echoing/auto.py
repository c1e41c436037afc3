"""The automatic factor: a batch of reads is repeated only when the next one is not ready."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from echo_bench.echoing.plan import USE_BITS, Move, Seed, ShufflePlan, held

# A repeat takes the least used of this many batches, so uses stay even if reads come in bursts.
_RECENT = 8
# The batches that are read ahead of the echo, so that a burst of reads is not held up.
READ_AHEAD = 8


class Pace:
    """The realised factor: for each batch that enters the buffer, 1 if it is fresh, or else 0.

    It is all that timing decides. A pace that starts from a record repeats that run.
    """

    def __init__(self, record: str = "") -> None:
        self._bits = bytearray(record, "ascii")
        self._asked = self._fresh = 0
        self._ready: Callable[[int], bool] = lambda count: True

    def __str__(self) -> str:
        return self._bits.decode()

    def follow(self, ready: Callable[[int], bool]) -> None:
        """`ready(n)` tells whether the n-th fresh batch from now on has been read."""
        self._ready, self._fresh = ready, 0

    def decide(self, must_be_fresh: bool) -> bool:
        if self._asked == len(self._bits):
            self._bits += b"1" if must_be_fresh or self._ready(self._fresh + 1) else b"0"
        elif must_be_fresh:
            self._bits[self._asked] = ord("1")
        fresh = self.is_fresh(self._asked)
        self._asked += 1
        self._fresh += fresh
        return fresh

    def is_fresh(self, index: int) -> bool:
        return self._bits[index : index + 1] == b"1"

    def fresh_batches(self, count: int) -> int:
        """How many of the first `count` were fresh."""
        return self._bits.count(b"1", 0, count)


@dataclass
class _Group:
    rows: np.ndarray
    uses: int = 0


class AutoPlan(ShufflePlan):
    """Passes batches of reads, fresh or repeated as `pace` decides, through the shuffle buffer.

    The buffer starts empty and grows by a batch a move. Filling it first would mean choosing a
    factor before anything has been timed.
    """

    def __init__(
        self, max_factor: int, buffer_size: int, batch_size: int, seed: Seed, pace: Pace
    ) -> None:
        recent: deque[_Group] = deque(maxlen=_RECENT)
        super().__init__(
            Fraction(1),
            buffer_size,
            batch_size,
            seed,
            pinned=lambda: [group.rows for group in recent],
            most_pinned=(_RECENT + 2) * batch_size,
        )
        self._held = held(buffer_size) and max(buffer_size // batch_size, 1) * batch_size
        self._max_factor = max_factor
        self._pace = pace
        self._recent = recent
        self._reads = 0

    def __next__(self) -> Move:
        fills: list[np.ndarray] = [self._slots[:0]]
        if len(self._slots) < self._held:
            self._slots = np.concatenate([self._slots, self._next_copies(fills)])
        copies = self._evict(self._next_copies(fills))
        return Move(np.concatenate(fills), *self._unpack(copies))

    def reads(self, moves: int) -> int:
        return self._held + moves * self._batch_size

    def _next_copies(self, fills: list[np.ndarray]) -> np.ndarray:
        group = min(self._recent, key=lambda group: group.uses, default=None)
        if self._pace.decide(group is None or group.uses >= self._max_factor) or group is None:
            group = _Group(self._allocate(self._batch_size))
            self._read_in_row[group.rows] = np.arange(self._reads, self._reads + len(group.rows))
            self._reads += len(group.rows)
            self._recent.append(group)
            fills.append(group.rows)
        group.uses += 1
        return group.rows << USE_BITS | group.uses - 1
