"""Puts plans together into the input stages of an arm."""

from fractions import Fraction

import numpy as np

from echo_bench.echoing.arm import Arm
from echo_bench.echoing.auto import AutoPlan, Pace
from echo_bench.echoing.plan import Move, Plan, Seed, ShufflePlan
from echo_bench.echoing.spaced import SpacedPlan

# The examples that are planned at once. A small model steps faster than one batch is planned.
LEAST_PLANNED = 512


def echo_plan(
    arm: Arm,
    buffer_size: int,
    batch_size: int,
    seed: Seed,
    *,
    spaced: bool = False,
    pace: Pace | None = None,
    least_planned: int = 0,
) -> ShufflePlan | SpacedPlan:
    """An echo and the shuffle after it. Of the arm, only the factor counts."""
    if arm.auto:
        return AutoPlan(int(arm.factor), buffer_size, batch_size, seed, pace or Pace())
    if spaced:
        return SpacedPlan(arm.factor, buffer_size, batch_size, seed)
    return ShufflePlan(arm.factor, buffer_size, batch_size, seed, least_planned=least_planned)


class BatchPlan:
    """Shuffles examples into batches, which then pass through the plan `batches` whole."""

    def __init__(self, batches: Plan, buffer_size: int, batch_size: int, seed: Seed) -> None:
        self._batches = batches
        kept: dict[int, Move] = {}
        self._kept = kept
        self._examples = ShufflePlan(
            Fraction(1),
            buffer_size,
            batch_size,
            seed,
            pinned=lambda: [move.rows for move in kept.values()],
            most_pinned=batches.capacity * batch_size,
            least_planned=LEAST_PLANNED,
        )
        self.capacity = self._examples.capacity

    def __next__(self) -> Move:
        move = next(self._batches)
        fills = [move.fill[:0]]
        for row in move.fill.tolist():
            self._kept[row] = next(self._examples)
            fills.append(self._kept[row].fill)
        batch = self._kept[place := move.rows.item()]
        return batch._replace(fill=np.concatenate(fills), uses=batch.uses + move.uses, place=place)

    def reads(self, moves: int) -> int:
        return self._examples.reads(self._batches.reads(moves))
