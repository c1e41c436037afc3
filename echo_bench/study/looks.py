"""When a trial is evaluated: at counts of fresh examples that all arms share, or by steps.

Each evaluation is a chance to cross the target by luck. On a grid of steps, an arm that echoes 4
times gets 4 times as many of those for its fresh examples. Only a grid of examples is fair.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

_FIRST_SHARE = 0.01
_RATIO = 1.03
_RUNG_RATIO = 1.2


def equal_looks(budget: int, batch_size: int) -> list[int]:
    """Counts that rise by about 3% from 1% of the budget, in whole batches, and then the budget.

    >>> equal_looks(1000, 200)
    [200, 400, 600, 800, 1000]
    """
    rises = range(math.ceil(math.log(1 / _FIRST_SHARE, _RATIO)))
    first = budget * _FIRST_SHARE / batch_size
    batches = {math.ceil(round(first * _RATIO**n, 9)) for n in rises}
    # The baseline's last whole batch is its look at the budget.
    return [n * batch_size for n in sorted(batches) if n < budget // batch_size] + [budget]


def rungs(budget: int, batch_size: int) -> list[int]:
    """Those of the equal looks at which trials are compared. They rise by at least a fifth.

    >>> rungs(2000, 200)
    [200, 400, 600, 800, 1000, 1200, 1600, 2000]
    """
    counts: list[int] = []
    for count in equal_looks(budget, batch_size):
        if not counts or count >= _RUNG_RATIO * counts[-1]:
            counts.append(count)
    return counts


@dataclass(frozen=True)
class Looks:
    """A trial is evaluated at its first step at or past each of `counts`, or else `every` steps.

    Attributes:
        last_step: No trial goes further, and one that gets there is evaluated.
        fresh_a_step: The fresh examples that a step takes; where timing decides, the most.
    """

    counts: Sequence[int]
    every: int | None
    last_step: int
    fresh_a_step: Fraction

    def next(self, step: int, fresh: Fraction) -> "Look":
        """The first evaluation after a step that brought the fresh examples to `fresh`."""
        if self.every:
            return Look(min((step // self.every + 1) * self.every, self.last_step))
        later = bisect.bisect_right(self.counts, fresh)
        return Look(self.last_step, self.counts[later] if later < len(self.counts) else None)

    def steps_to(self, look: "Look", step: int, fresh: Fraction) -> int:
        """The fewest steps that can lead from here to `look`. At a fixed factor, they do."""
        if look.count is None:
            return look.step - step
        return max(min(look.step - step, math.ceil((look.count - fresh) / self.fresh_a_step)), 0)

    def next_step(self, step: int) -> int:
        """The step of the next evaluation, at a fixed factor."""
        fresh = step * self.fresh_a_step
        return step + self.steps_to(self.next(step, fresh), step, fresh)


@dataclass(frozen=True)
class Look:
    """An evaluation that is due at a step or at a count of fresh examples, whichever is first."""

    step: int
    count: int | None = None
