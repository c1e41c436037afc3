"""Whether a study's conclusions hold when its target moves a little."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from echo_bench.report.results import CellResult, Results
from echo_bench.tuning.rule import Rule

# A slightly easier target is what the baseline's winners had met by this share of their steps.
_EARLIER = 0.8
# A gain changes sides, or an arm overtakes the best, only by more than this ratio.
_MATERIAL = 1.1


def changed_conclusions(results: Results) -> Iterator[tuple[CellResult, float, str]]:
    """A cell, another target, and what is different there."""
    for direction in (-1, 1):
        moved = results.with_rules(lambda x, way=direction: _moved_rule(results, x, way))  # type: ignore[misc]
        for before, after in zip(results.groups().values(), moved.groups().values(), strict=True):
            gains = [
                (old, new.rule.target or 0, was, now)
                for old, new in zip(before, after, strict=True)
                if old.echoes and new.rule != old.rule
                if (was := results.gain(old)[0]) and (now := moved.gain(new)[0])
            ]
            for result, target, was, now in gains:
                if (was - 1) * (now - 1) < 0 and max(was / now, now / was) > _MATERIAL**2:
                    yield result, target, f"its gain is {now:.2f} and not {was:.2f}"
            if gains:
                best, rival = (max(gains, key=lambda each, at=at: each[at]) for at in (2, 3))  # type: ignore[misc]
                if rival[3] > _MATERIAL * best[3] and best[2] > _MATERIAL * rival[2]:
                    yield best[0], best[1], f"{rival[0].label} is the best arm, and not this one"


def _moved_rule(results: Results, result: CellResult, direction: int) -> Rule:
    """The target is made harder only as far as trials went on."""
    rule, baseline = result.rule, results.baseline(result)
    if rule.target is None or not (baseline and baseline.complete):
        return rule
    earlier = []
    for winner in baseline.winners:
        curve, limit = winner.curve, _EARLIER * winner.at("step")
        pairs = zip(curve["step"], curve[result.metric_column], strict=True)
        earlier += sorted(rule.merit(x) for step, x in pairs if step <= limit)[-1:]
    if not earlier:
        return rule
    merit = rule.merit(rule.target)
    moved = merit + direction * (merit - statistics.fmean(earlier))
    if result.cell.settings.objective == "fresh_examples":
        moved = min(moved, rule.merit(result.cell.settings.stop_value))
    return replace(rule, target=rule.merit(moved))
