"""How well the searches covered their space: its edges, and the number of trials."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

from echo_bench.report.results import CellResult
from echo_bench.report.statistics import expected_least
from echo_bench.settings import Space
from echo_bench.study.records import Trial

# A name in the space, and "min" or "max".
Edge = tuple[str, str]

# The winners' mean distance from an edge, as a share of the range, below which they are near it.
# Few winners land near one by chance, so they must be nearer.
_NEAR = {1: 0.1, 2: 0.1, 3: 0.13, 4: 0.17}
_NEAR_FOR_MANY = 0.2
_SHARES = ("_factor", "momentum", "beta1", "beta2", "beta_1", "beta_2", "smoothing", "dropout_rate")


def ranges(result: CellResult) -> dict[str, dict[str, Any]]:
    space = result.cell.settings.space
    return {} if isinstance(space, list) else {k: x for k, x in space.items() if "min" in x}


def near_edges(result: CellResult) -> list[Edge]:
    """The edges that the winners lie near, and that could be moved."""
    edges, near = [], _NEAR.get(len(result.winners), _NEAR_FOR_MANY)
    points = [result.point(winner.trial) for winner in result.winners]
    for name, spec in ranges(result).items():
        if points and all(name in point for point in points):
            low, high = (_scaled(spec, spec[end]) for end in ("min", "max"))
            mean = statistics.fmean(_scaled(spec, point[name]) for point in points)
            place = (mean - low) / (high - low)
            end = "min" if place < 0.5 else "max"
            if min(place, 1 - place) < near and _moved(name, spec, end) != spec[end]:
                edges.append((name, end))
    return edges


def widened(space: Space, edges: set[Edge]) -> dict[str, Any]:
    """The space with each of these edges moved out by half its range."""
    assert isinstance(space, dict), "A list of points has no edges."
    return {
        name: spec | {end: _moved(name, spec, end) for other, end in edges if other == name}
        for name, spec in space.items()
    }


def best_of_k(result: CellResult) -> dict[int, float] | None:
    """What a search of k trials would have found, by a bootstrap within each search.

    That is fresh examples, where a miss counts as the budget, or without a target the best value.
    It is unknown if a trial was pruned: such a trial might have come second, or last.
    """
    rule = result.rule
    if result.statuses["pruned"] or not result.complete or rule.trials < 2:
        return None

    def cost(trial: Trial) -> float | None:
        if rule.target is None:
            return min((-rule.merit(value) for value in rule.values(trial)), default=None)
        row = rule.first_hit(trial)
        return result.cell.settings.budget if row is None else trial.position(row)[0]

    costs = [
        [x for index in range(outcome.length) if (x := cost(trials[index])) is not None]
        for trials, outcome in zip(result.searches, result.outcomes, strict=True)
    ]
    powers = (2**n for n in range(rule.trials.bit_length()))
    sign = 1 if rule.target is not None else -rule.merit(1)
    return {
        k: sign * statistics.fmean(expected_least(search, k) for search in costs)
        for k in sorted({*powers, rule.trials // 2, rule.trials})
    }


def _scaled(spec: Mapping[str, Any], value: float) -> float:
    if spec["scaling"] == "linear":
        return value
    return math.log(value) if spec["scaling"] == "log" else -math.log(1 - value)


def _moved(name: str, spec: Mapping[str, Any], end: str) -> float:
    half = (_scaled(spec, spec["max"]) - _scaled(spec, spec["min"])) / 2
    place = _scaled(spec, spec[end]) + (half if end == "max" else -half)
    if spec["scaling"] == "one_minus_log":
        value = round(1 - float(f"{math.exp(-place):.2g}"), 12)
    else:
        value = float(f"{math.exp(place) if spec['scaling'] == 'log' else place:.2g}")
    value = min(value, 1) if name.endswith(_SHARES) else value
    value = max(value, 0) if spec["min"] >= 0 else value
    if spec.get("type") == "integer":
        value = max(round(value), min(spec["min"], 1))
    return max(value, spec["max"]) if end == "max" else min(value, spec["min"])
