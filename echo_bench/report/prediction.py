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
    if not comparisons(results):
        raise InputError(
            f"{results.where} needs an arm that echoes and one that does not, which reached a "
            "target in all their searches, before times can be predicted. Finish or extend it."
        )


def predict(results: Results, speeds_of: Callable[[CellResult], Speeds]) -> dict[str, Any]:
    """Of the study's first comparison. `choice` echoes only if that is shown to be faster.

    Gains are over `baseline`, the fastest cell that does not echo. `plain` is that of `none`.
    """
    check_finished(results)
    cells = [x for x in comparisons(results)[0].cells if x.complete]
    reruns = all(x.costs("reads", reruns=True) for x in cells)
    timed = [_Timed(x.label, x.cell.arm, _times(x, speeds_of(x), reruns), x.echoes) for x in cells]
    # A cache has the batches of `none`, so its counts follow without training.
    for x in cells if not any(each.arm.cached for each in cells) else ():
        size = x.cell.train_examples or 0
        if x.arm.is_baseline and fits_in_memory(results, x) and max(x.column("reads")) > size:
            times = _times(x, speeds_of(x), reruns, size)
            timed.append(_Timed(f"cache{x.label.removeprefix('none')}", "cache", times, False))
    baseline, echoing = (_fastest([x for x in timed if x.echoes == y]) for y in (False, True))
    plain = _fastest([x for x in timed if x.arm == "none"] or [baseline])
    sure = (gain(baseline.times, echoing.times)[1] or [1])[0] > 1
    return {
        "cells": [
            {"label": x.label, "arm": x.arm, "seconds": x.mean}
            | dict(zip(("gain", "gain_interval"), gain(baseline.times, x.times), strict=True))
            | {"interval_over_plain": gain(plain.times, x.times)[1]}
            for x in timed
        ],
        "best": _fastest(timed).label,
        "plain": plain.label,
        "baseline": baseline.label,
        "echoing": echoing.label,
        "choice": (echoing if sure else baseline).label,
        "confirmed": reruns,
    }


def at_ratio(results: Results, ratio: float) -> dict[str, Any]:
    """Where reading takes `ratio` times as long as the step, whose time goes with its batch.

    Times are in steps of the study's first batch size.
    """
    first = results.study.cells[0].settings.batch_size
    found = predict(results, lambda x: Speeds(ratio / first, x.cell.settings.batch_size / first))
    for cell in found["cells"]:
        cell["time_in_steps"] = cell.pop("seconds")
    return {"R": ratio, "batch_size": first, **found}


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
