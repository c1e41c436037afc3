"""Ends a look once a part of the validation set shows that the target cannot be met.

The metric must be a mean over examples. Of a share, such as accuracy, that is certain once there
are too many errors. Any other mean is bounded by how a random part has changed since a full look.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from echo_bench.models.task import Rows
from echo_bench.study.records import Curve
from echo_bench.training import hosts
from echo_bench.training.evaluation import Evaluator, Measured

# The bound lies this many standard errors above the estimate, from at least this many examples.
_STANDARD_ERRORS, _LEAST_SAMPLE = 5, 30
# The worst examples can improve the most, so this share of the first part goes to them.
_WORST_SHARE = 0.25
# Sums in another order round differently.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Reference:
    """A trial's last full look, on this host's share of the validation set.

    Attributes:
        order: The examples, as a partial look takes them.
        worst: How many of those come first for being the worst. The rest are in a random order.
        merits: Each one's term of the metric in that order, signed so that more is better.
    """

    order: np.ndarray
    worst: int
    merits: np.ndarray
    weights: np.ndarray
    is_share: bool


@dataclass(frozen=True)
class PartialLooks:
    """All hosts must make the same calls.

    Attributes:
        sign: 1 if more of the metric is better, and otherwise -1.
        full_looks: The counts of fresh examples whose looks never end early.
    """

    evaluator: Evaluator
    metric: str
    sign: int
    target: float
    full_looks: Sequence[int]

    def is_full(self, curve: Curve, fresh: int) -> bool:
        """Whether a trial with this curve is due a full look at this count."""
        last = curve["fresh_examples"][-1] if curve else 0
        return bisect.bisect(self.full_looks, last) < bisect.bisect(self.full_looks, fresh)

    def meets(self, value: float) -> bool:
        return math.isfinite(value) and self.sign * value >= self.sign * self.target

    def reference(self, rows: Rows) -> Reference:
        """Of what `measure` gave at a full look. A host without examples has no rows."""
        rows = rows or {self.metric: np.zeros(0)}
        (merits, weights), values = self._terms(rows), rows[self.metric]
        if is_share := values.dtype == bool and values.ndim == 1:
            # Of the examples that were right, those with a high loss are the next to go wrong.
            doubts = rows.get("cross_entropy", merits).reshape(len(merits), -1)[:, 0]
            order, worst = np.lexsort((-doubts, merits)), len(merits)
        else:
            worst = int(_WORST_SHARE * self.evaluator.batch_size)
            first = np.argsort(merits - self.sign * self.target * weights)[:worst]
            order = np.concatenate([first, self._shuffled[~np.isin(self._shuffled, first)]])
        return Reference(order, worst, merits[order], weights[order], is_share)

    def may_meet(self, trial: Measured, last: Reference | None) -> bool:
        if last is None:
            return True
        size, merits = self.evaluator.batch_size, np.zeros(0)
        needed = self.sign * self.target * last.weights.sum()
        for start in itertools.count(0, size):
            if len(part := last.order[start : start + size]):
                more, weights = self._terms(self.evaluator.of_examples(trial, part))
                merits = np.concatenate([merits, more])
                if not np.array_equal(weights, last.weights[start : start + size]):
                    needed = -math.inf
            margin = self._most(merits, last) - needed + _ROUNDING * abs(needed)
            margins, done = zip(
                *hosts.gather((margin, len(merits) == len(last.order))), strict=True
            )
            # A margin is NaN if the metric is not finite, which meets no target.
            if not sum(margins) >= 0 or all(done):
                break
        return sum(margins) >= 0

    def _most(self, merits: np.ndarray, last: Reference) -> float:
        """A bound on the sum of all merits, given the first ones."""
        seen, left = len(merits), len(last.order) - len(merits)
        if last.is_share or not left:
            return float(merits.sum()) + left * max(self.sign, 0)
        if len(changes := (merits - last.merits[:seen])[last.worst :]) < _LEAST_SAMPLE:
            return math.inf
        with np.errstate(all="ignore"):
            # Both the sample's mean and the sum of those that are left vary.
            error = changes.std(ddof=1) * math.sqrt(left**2 / len(changes) + left)
            rest = last.merits[seen:].sum() + left * changes.mean() + _STANDARD_ERRORS * error
            return float(merits.sum() + rest)

    def _terms(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each example's merit and weight."""
        values = rows[self.metric]
        merits, weights = (
            x.sum(tuple(range(1, x.ndim)), np.float64)
            for x in (values, rows.get("weight", np.ones(len(values))))
        )
        return self.sign * merits, weights

    @cached_property
    def _shuffled(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(self.evaluator.own_size)
