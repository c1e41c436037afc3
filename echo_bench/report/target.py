"""Proposes a target from a baseline that was tuned for its best value, and then rerun."""

import math
import statistics
from typing import Any

from echo_bench.report.diagnostics import warnings
from echo_bench.report.results import CellResult, Results

_DIGITS = 3


def propose(results: Results, share: float) -> dict[str, Any]:
    """The document that `target --json` prints, with a proposal for each variant.

    The target is the hardest round value that every rerun of the winner met within `share` of its
    budget. Half of all runs would miss AlgoPerf's median, and one miss leaves a gain unknown.
    """
    variants: dict[str, list[CellResult]] = {}
    for result in results.cells:
        variants.setdefault(result.cell.settings.variant, []).append(result)
    proposals = [_proposal(name, cells, share) for name, cells in variants.items()]
    return {
        "workload": results.study.workload,
        "metric": results.study.cells[0].settings.metric,
        "share": share,
        "target": proposals[0]["target"],
        "variants": proposals,
        "warnings": warnings(results),
    }


def _proposal(variant: str, cells: list[CellResult], share: float) -> dict[str, Any]:
    rule, column = cells[0].rule, cells[0].metric_column
    winners = [(result, winner) for result in cells for winner in result.winners]
    if not winners:
        return {"variant": variant, "target": None, "best": None, "reruns": []}
    result, winner = max(winners, key=lambda pair: rule.merit(pair[1].at(column)))
    runs = result.reruns[winner.trial.search]
    whole = [result.best_value(run) for run in runs]
    early = [result.best_value(run, share * result.cell.settings.budget) for run in runs]
    target = median = None
    if runs and None not in early:
        target = rule.merit(_rounded_down(min(rule.merit(x) for x in early if x is not None)))
        median = statistics.median(x for x in whole if x is not None)
    return {
        "variant": variant,
        "target": target,
        "current_target": result.cell.settings.target,
        "best": winner.at(column),
        "median": median,
        "reruns": whole,
        "reruns_within_share": early,
        "cell": result.label,
        "hparams": winner.trial.hparams,
    }


def _rounded_down(value: float) -> float:
    places = _DIGITS - 1 - math.floor(math.log10(abs(value) or 1))
    # A metric such as 470 / 500 must not be rounded down for the error in its last bit.
    nearest = round(value, places)
    return nearest if nearest <= value else round(nearest - 10**-places, places)
