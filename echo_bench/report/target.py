"""Proposes a target from a baseline that was tuned for its best value, and then rerun."""

import math
import statistics
from typing import Any

from echo_bench.report.diagnostics import warnings
from echo_bench.report.results import CellResult, Results
from echo_bench.study.records import Trial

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
    budget = result.cell.settings.budget

    def best(trial: Trial, within: float) -> float | None:
        pairs = zip(rule.values(trial), trial.curve["fresh_examples"], strict=False)
        return max((x for x, fresh in pairs if fresh <= within), key=rule.merit, default=None)

    runs = result.reruns[winner.trial.search]
    whole, early = ([best(run, within) for run in runs] for within in (math.inf, share * budget))
    known = [value for value in early if value is not None]
    sound = known and len(known) == len(runs)
    return {
        "variant": variant,
        "target": rule.merit(_rounded_down(min(map(rule.merit, known)))) if sound else None,
        "current_target": result.cell.settings.target,
        "best": winner.at(column),
        "median": statistics.median(filter(lambda x: x is not None, whole)) if sound else None,  # type: ignore[type-var]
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
