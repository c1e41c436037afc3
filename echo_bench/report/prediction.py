"""Each cell's time to the target at other speeds of reading and stepping, from its counts."""

import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from echo_bench.errors import InputError
from echo_bench.report.comparison import comparisons, fits_in_memory
from echo_bench.report.results import CellResult, Results
from echo_bench.report.statistics import gain
from echo_bench.study.records import Trial


class Speeds(NamedTuple):
    """The time to read one example, and that of a step which does not wait for reading."""

    read: float
    step: float


class _Timed(NamedTuple):
    label: str
    arm: str
    times: list[float]
    echoes: bool

    @property
    def mean(self) -> float:
        return statistics.fmean(self.times)


def check_finished(results: Results) -> None:
    if not results.has_target or not any(result.complete for result in results.cells):
        raise InputError(
            f"No cell of {results.where} has reached a target in all its searches, so no time can "
            "be predicted. Finish the sweep, or give another study."
        )


def predict(results: Results, speeds_of: Callable[[CellResult], Speeds]) -> dict[str, Any]:
    """Each cell's time. If the study has a comparison, `_judged` adds to this for the first."""
    check_finished(results)
    compared = next((each.cells for each in comparisons(results)), [])
    compared = [x for x in compared if x.complete]
    names = {x.cell.name for x in compared}
    cells = compared + [x for x in results.cells if x.complete and x.cell.name not in names]
    reruns = all(x.costs("reads", reruns=True) for x in cells)
    timed = [_Timed(x.label, x.cell.arm, _times(x, speeds_of(x), reruns), x.echoes) for x in cells]
    rivals = timed[: len(compared)]
    # A cache has the batches of `none`, so its counts follow without training.
    for x in compared if not any(each.arm.cached for each in compared) else ():
        size = x.cell.train_examples or 0
        if x.arm.is_baseline and fits_in_memory(results, x) and max(x.column("reads")) > size:
            times = _times(x, speeds_of(x), reruns, size)
            rivals.append(_Timed(f"cache{x.label.removeprefix('none')}", "cache", times, False))
    unknown = [_Timed(x.label, x.cell.arm, [], x.echoes) for x in results.cells if not x.complete]
    others = list(map(_row, timed[len(compared) :] + unknown))
    found = _judged(rivals) if rivals else {"cells": [], "choice": None}
    best = _fastest(rivals or timed).label
    return found | {"cells": found["cells"] + others, "best": best, "confirmed": reruns}


def _judged(cells: list[_Timed]) -> dict[str, Any]:
    """Gains are over `baseline`, the fastest cell that does not echo. `plain` is that of `none`.

    `choice` is the fastest that echoes only if that is shown to beat the baseline.
    """
    baseline, echoing = (_fastest([x for x in cells if x.echoes == y]) for y in (False, True))
    plain = _fastest([x for x in cells if x.arm == "none"] or [baseline])
    sure = (gain(baseline.times, echoing.times)[1] or [1])[0] > 1
    rows = []
    for cell in cells:
        value, interval = gain(baseline.times, cell.times)
        over_plain = gain(plain.times, cell.times)[1]
        rows.append(
            _row(cell)
            | {"gain": value, "gain_interval": interval, "interval_over_plain": over_plain}
        )
    named = {"plain": plain, "baseline": baseline, "echoing": echoing}
    named["choice"] = echoing if sure else baseline
    return {"cells": rows} | {key: cell.label for key, cell in named.items()}


def at_ratio(results: Results, ratio: float) -> dict[str, Any]:
    """Where reading takes `ratio` times as long as the step, whose time goes with its batch.

    Times are in steps of the study's first batch size.
    """
    first = results.study.cells[0].settings.batch_size
    found = predict(results, lambda x: Speeds(ratio / first, x.cell.settings.batch_size / first))
    if not found["choice"]:
        raise InputError(
            f"--R compares an arm that echoes with one that does not, and {results.where} has no "
            "such pair with a winner in every search. Finish or extend the study."
        )
    for cell in found["cells"]:
        cell["time_in_steps"] = cell.pop("seconds")
    return {"R": ratio, "batch_size": first, **found}


def _row(cell: _Timed) -> dict[str, Any]:
    unknown = dict.fromkeys(("gain", "gain_interval", "interval_over_plain"))
    return {
        "label": cell.label,
        "arm": cell.arm,
        "seconds": cell.mean if cell.times else None,
    } | unknown


def _fastest(cells: list[_Timed]) -> _Timed:
    return min(cells, key=lambda cell: cell.mean)


def _times(
    result: CellResult, speeds: Speeds, reruns: bool, most_reads: float = np.inf
) -> list[float]:
    """For each search, that of its median rerun or else of its winner."""

    def time_of(trial: Trial) -> float:
        if (row := result.rule.first_hit(trial)) is None:
            return np.inf
        steps, reads, fresh = (
            np.array(trial.curve[x][: row + 1]) for x in ("step", "reads", "fresh_examples")
        )
        # No step is taken while the buffer fills. Afterwards the slower of the two sets the pace.
        filling = max(reads[0] - fresh[0], 0)
        reading = np.diff(reads.clip(max=most_reads), prepend=filling).clip(min=0) * speeds.read
        stepping = np.diff(steps, prepend=0) * speeds.step
        return float(filling * speeds.read + np.maximum(reading, stepping).sum())

    searches = result.reruns if reruns else [[winner.trial] for winner in result.winners]
    return [statistics.median(map(time_of, trials)) for trials in searches]
