"""The plan of a policy that does not read ahead: it is given reads just as the pace says."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from echo_bench.echoing.checked import CheckedMoves
from echo_bench.echoing.pace import Auto, Pace, reads_for
from echo_bench.echoing.plan import Move, Plan
from echo_bench.echoing.policy import Policy, Stage, needs_losses

_COUNTS = ("taken", "_credit", "moves", "fresh", "_total")


def plan_of(policy: Policy, stage: Stage) -> Plan:
    """One run of any policy."""
    stage.losses = np.zeros(stage.memory if needs_losses(policy) else 0, np.float32)
    # A policy may be its own iterator, and several runs may share it.
    moves = copy.deepcopy(policy).plan(stage)
    return (
        moves if isinstance(moves, Plan) else PacedPlan(CheckedMoves(moves, policy, stage), stage)
    )


class PacedPlan(Plan):
    """Its memory outlives an epoch, which has the factor times its source's examples.

    Attributes:
        available: Of so many further reads, how many the source has.
        taken: The reads of all epochs.
        moves: The moves of this epoch.
        fresh: The reads of this epoch.
    """

    def __init__(self, policy: CheckedMoves, stage: Stage) -> None:
        self.policy, self.stage, self.capacity = policy, stage, stage.memory
        self.available: Callable[[int], int] = int
        self.taken = self._credit = 0
        self.start_epoch(stage.pace)

    def start_epoch(self, pace: Pace) -> None:
        self.pace, self.moves, self.fresh = pace, 0, 0
        # The epoch's examples, once the source has ended.
        self._total: int | None = None

    def __next__(self) -> Move:
        stage, size = self.stage, self.stage.batch_size
        due = self._due() if self._total is None else 0
        stage.fresh = fresh = due and self.available(due)
        self.fresh, self.taken = self.fresh + fresh, self.taken + fresh
        if fresh < due:
            self._total = self._examples_of_epoch(fresh)
        left = size if self._total is None else self._total - self.moves * size
        if left <= 0:
            raise StopIteration
        self.moves += 1
        return self.policy.move(min(left, size))

    def reads(self, moves: int) -> int:
        size = self.stage.batch_size
        share = self.pace.most_fresh_share
        return max(math.ceil(moves * size * share), min(moves, 1) * size)

    def remember(self, count: int) -> Move:
        """A move that only takes in up to a batch of reads, which an earlier run has used."""
        self.stage.fresh, self.taken = count, self.taken + count
        return self.policy.move(count)

    def go_to(self, moves: int, fresh: int) -> None:
        """Goes on as if the epoch had made so many moves and reads."""
        self.moves, self.fresh = moves, fresh
        if isinstance(self.pace, Auto):
            self.pace.skip(moves)

    def get_state(self) -> dict[str, Any]:
        """For a policy whose iterator is an object of plain values."""
        return {name: getattr(self, name) for name in _COUNTS} | self.policy.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _COUNTS})
        self.policy.set_state(state)
        self.go_to(self.moves, self.fresh)

    def _due(self) -> int:
        pace, size = self.pace, self.stage.batch_size
        if not isinstance(pace, Auto):
            paced = reads_for((self.moves + 1) * size, pace.factor) - self.fresh
            return max(paced, size - self.taken, 0)
        # Repeats that fast reading has saved may be spent later, on as many reads as are kept.
        if pace.decide(self._credit <= 0):
            if pace.forgets:
                self.stage.oldest = self.taken
            repeats, kept = int(pace.factor) - 1, self.taken + size - self.stage.oldest
            self._credit = min(self._credit + repeats, repeats * (min(kept, self.capacity) // size))
            return size
        self._credit -= 1
        return 0

    def _examples_of_epoch(self, last_fresh: int) -> int:
        size = self.stage.batch_size
        if isinstance(self.pace, Auto):
            return self.moves * size + (last_fresh and min(size, self.taken))
        return math.floor(self.fresh * self.pace.factor)
