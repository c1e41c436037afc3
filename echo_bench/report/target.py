"""Proposes a target from a baseline that was tuned for its best value, and then rerun."""

import itertools
import math
import statistics
from typing import Any

from echo_bench.report.diagnostics import warnings
from echo_bench.report.results import CellResult, Results
from echo_bench.study.records import Trial
from echo_bench.tuning.rule import Rule

_DIGITS = 3
# The plateau and its noise are those of the evaluations after this share of the budget.
_PLATEAU_FROM = 0.5
# A target within this many standard deviations of the plateau is met by luck.
_NOISE_MARGIN = 2


def propose(results: Results, share: float) -> dict[str, Any]:
    """The document that `target --json` prints, with a proposal for each variant.

    The target is the hardest round value that every rerun of the winner met within `share` of its
    budget. Half of all runs would miss AlgoPerf's median, and one miss leaves a gain unknown.
    """
    variants: dict[str, list[CellResult]] = {}
    for result in results.cells:
        variants.setdefault(result.cell.settings.variant, []).append(result)
    proposals = [_proposal(name, cells, share) for name, cells in variants.items()]
    near = (_too_near(results.cells[0].rule, each) for each in proposals)
    return {
        "workload": results.study.workload,
        "metric": results.study.cells[0].settings.metric,
        "share": share,
        "target": proposals[0]["target"],
        "variants": proposals,
        "warnings": [*filter(None, near), *warnings(results)],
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
        **_plateau(result, runs),
        "reruns": whole,
        "reruns_within_share": early,
        "cell": result.label,
        "hparams": winner.trial.hparams,
    }


def _plateau(result: CellResult, runs: list[Trial]) -> dict[str, float | None]:
    """Where the reruns level off, their noise there, and the hardest target that is clear of it."""
    rule, start = result.rule, _PLATEAU_FROM * result.cell.settings.budget
    tails = [
        [
            x
            for x, at in zip(rule.values(run), run.curve["fresh_examples"], strict=False)
            if at > start
        ]
        for run in runs
    ]
    # A difference of neighbours holds the noise of both, and little of any trend.
    jumps = [(b - a) ** 2 for tail in tails for a, b in itertools.pairwise(tail)]
    if not jumps:
        return dict.fromkeys(("plateau", "noise", "clear_target"))
    level = statistics.fmean(x for tail in tails for x in tail)
    noise = math.sqrt(statistics.fmean(jumps) / 2)
    clear = rule.merit(_rounded_down(rule.merit(level) - _NOISE_MARGIN * noise))
    return {"plateau": level, "noise": noise, "clear_target": clear}


def _too_near(rule: Rule, proposal: dict[str, Any]) -> str | None:
    target, clear = proposal["target"], proposal.get("clear_target")
    if target is None or clear is None or rule.merit(target) <= rule.merit(clear):
        return None
    return (
        f"{proposal['cell']}: the target of {target:g} lies within the metric's noise "
        f"({proposal['noise']:.2g}) of its plateau ({proposal['plateau']:.4g}), so luck decides "
        f"when a trial meets it. A target of {clear:g} is clear of the noise."
    )


def _rounded_down(value: float) -> float:
    places = _DIGITS - 1 - math.floor(math.log10(abs(value) or 1))
    # A metric such as 470 / 500 must not be rounded down for the error in its last bit.
    nearest = round(value, places)
    return nearest if nearest <= value else round(nearest - 10**-places, places)
