"""The statistics of a comparison."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit


@dataclass(frozen=True)
class Spread:
    mean: float | None
    min: float | None
    max: float | None


def spread(values: Sequence[float]) -> Spread:
    if not values:
        return Spread(None, None, None)
    return Spread(statistics.fmean(values), min(values), max(values))


def gain(baseline: Sequence[float], cell: Sequence[float]) -> tuple[float, list[float] | None]:
    """The ratio of the means, and its 95% interval if there are at least two pairs.

    The interval is a paired t interval on the log ratio: search k of one cell is set against
    search k of the other, which had the same points and seed.
    """
    means = statistics.fmean(baseline), statistics.fmean(cell)
    ratio, count = means[0] / means[1], len(cell)
    if count < 2:
        return ratio, None
    differences = [math.log(b / c) for b, c in zip(baseline, cell, strict=True)]
    half = float(stdtrit(count - 1, 0.975)) * statistics.stdev(differences) / math.sqrt(count)
    centre = statistics.fmean(differences)
    return ratio, [math.exp(centre - half), math.exp(centre + half)]
