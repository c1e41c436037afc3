"""The statistics of a comparison."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

# A value and its 95% interval. What is unknown is None.
Estimate = tuple[float | None, list[float] | None]


def spread(values: Sequence[float]) -> dict[str, float | None]:
    if not values:
        return {"mean": None, "min": None, "max": None}
    return {"mean": statistics.fmean(values), "min": min(values), "max": max(values)}


def gain(baseline: Sequence[float], cell: Sequence[float]) -> Estimate:
    """The ratio of the means, and its 95% interval if there are at least two pairs.

    The interval is a paired t interval on the log ratio: search k of one cell is set against
    search k of the other, which had the same points and seed.
    """
    _, logs = mean_with_interval([math.log(b / c) for b, c in zip(baseline, cell, strict=True)])
    return statistics.fmean(baseline) / statistics.fmean(cell), logs and list(map(math.exp, logs))


def mean_with_interval(values: Sequence[float]) -> Estimate:
    """The mean, and its 95% t interval if there are at least two values."""
    centre, count = statistics.fmean(values), len(values)
    if count < 2:
        return centre, None
    half = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count)
    return centre, [centre - half, centre + half]


def expected_least(values: Sequence[float], draws: int) -> float:
    """The mean of the least of `draws` values drawn with replacement: an exact bootstrap."""
    above = (np.arange(len(values), -1, -1) / len(values)) ** draws
    return float(np.sort(values) @ -np.diff(above))
