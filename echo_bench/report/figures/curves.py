"""The rows of the figures that show training curves. No curve goes beyond what was measured."""

from collections.abc import Iterator

import numpy as np

from echo_bench.report.figures.series import Row, Rows, named
from echo_bench.report.results import CellResult, Results
from echo_bench.study.records import Trial

# The points of a line that is worked out value by value.
_LEVELS = 60
# A count of a trial at each evaluation, and the metric there.
_Measured = tuple[np.ndarray, np.ndarray]


def mean_curves(results: Results, column: str) -> Rows:
    """Each cell's runs as one line against `column`, with their range."""
    for result in results.cells:
        rule, runs = result.rule, _runs(result, column)
        values = [np.array(rule.values(trial), float) for trial in runs]
        if not runs or not all(map(len, values)):
            continue
        own = [(np.array(x.curve[column][: len(y)]), y) for x, y in zip(runs, values, strict=True)]
        line: Row = named(results, result) | {"target": rule.target}
        if rule.target is not None and not result.complete:
            line["series"] += f" ({len(result.winners)} of {len(result.searches)} reached)"
        by_value = rule.target is not None and result.winners
        for row in (
            _first_reached(own, rule.merit(1), rule.target) if by_value else _side_by_side(own)
        ):
            yield line | row


def unfinished(results: Results) -> Rows:
    """The curve of each trial that is in training."""
    for result in results.cells:
        metric = f"Validation {result.rule.metric.replace('_', ' ')}"
        for column, quantity in ((result.metric_column, metric), ("train_loss", "Training loss")):
            for x in (each for each in result.running if each.curve):
                line = named(results, result) | {"quantity": quantity, "search": x.search}
                line |= {"trial": x.trial, "rerun": x.rerun}
                for fresh, value in zip(x.curve["fresh_examples"], x.curve[column], strict=True):
                    yield line | {"x": fresh, "y": value}


def _runs(result: CellResult, column: str) -> list[Trial]:
    """The winners, or else each search's best trial. Seconds need runs that ran alone."""
    rule, runs = result.rule, [winner.trial for winner in result.winners]
    for search in [] if runs else result.searches:
        if sound := [trial for trial in search.values() if rule.values(trial)]:
            runs.append(max(sound, key=lambda x: max(map(rule.merit, rule.values(x)))))
    if column != "seconds":
        return runs
    reruns = [trial for each in result.reruns for trial in each]
    return reruns or (runs if all(trial.cohort_size == 1 for trial in runs) else [])


def _first_reached(runs: list[_Measured], sign: float, target: float | None) -> Iterator[Row]:
    """For each value that all runs reached, the counts at which they first did.

    Runs stop at the target, each at its own count. A mean at one count would have to leave out the
    stopped ones or make up values for them, and a mean at one value has neither fault.
    """
    bests = [np.maximum.accumulate(sign * values) for _, values in runs]
    top = min(sign * (target or 0), *(best[-1] for best in bests))
    bottom = min(max(best[0] for best in bests), top)
    for level in np.unique(np.linspace(bottom, top, _LEVELS)):
        counts = [x[np.searchsorted(best, level)] for (x, _), best in zip(runs, bests, strict=True)]
        yield {
            "x": float(np.mean(counts)),
            "mean": float(sign * level),
            "x_min": float(min(counts)),
            "x_max": float(max(counts)),
        }


def _side_by_side(runs: list[_Measured]) -> Iterator[Row]:
    """The runs' values at each count, until the first of them ends."""
    places = min((x for x, _ in runs), key=lambda x: x[-1])
    # Under `auto`, each run is evaluated at counts of its own.
    for x, values in zip(
        places, np.transpose([np.interp(places, *run) for run in runs]), strict=True
    ):
        yield {
            "x": x.item(),
            "mean": float(values.mean()),
            "deviation": float(values.std(ddof=min(len(runs) - 1, 1))),
            "min": float(values.min()),
            "max": float(values.max()),
        }
