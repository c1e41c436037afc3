"""The data echoing paper's numbers, for the cells that it has."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from echo_bench.echoing.arm import SHUFFLE, Arm
from echo_bench.report.results import CellResult

_WALL_TIME = 4


@dataclass(frozen=True)
class Count:
    """Fresh examples to the target, over the paper's five searches."""

    figure: int
    mean: float
    min: float
    max: float


@dataclass(frozen=True)
class Reference:
    """What the paper gives for one cell. What it does not give is None."""

    count: Count | None = None
    gain: float | None = None
    time_gain: float | None = None
    best_value: float | None = None


def counts(workload: str, arm: str, settings: Mapping[str, Any]) -> list[Count]:
    """The paper's count for a cell in each figure that measured it, in the figures' order.

    `settings` holds batch_size and buffer_size, and may hold batch_buffer_size.
    """
    arm = str(Arm.parse(arm))
    return [
        Count(panel["figure"], *(round(x * 1e6) for x in panel["counts"][arm]))
        for panel in _panels(workload, settings)
        if arm in panel.get("counts", ())
    ]


def reference(workload: str, result: CellResult, *, timed: bool = False) -> Reference | None:
    """The paper's numbers for a cell that has the paper's workload, target and sizes.

    The wall-time figure has counts of its own, which are preferred if `timed`.
    """
    settings, rule, arm = result.cell.settings.as_dict(), result.rule, result.cell.arm
    goal = _paper()["goals"].get(workload)
    if not goal or rule.metric != goal["metric"] or not _is_papers_kind(result):
        return None
    if rule.target is None:
        value = _stated(workload, settings, "best_values", arm)
        return None if value is None else Reference(best_value=value)
    found = counts(workload, arm, settings)
    if not found or not math.isclose(rule.target, goal["target"]):
        return None
    count = min(found, key=lambda count: (count.figure == _WALL_TIME) != timed)
    # A figure that has no baseline of its own reuses an earlier figure's.
    baselines = counts(workload, "none", {**settings, "batch_buffer_size": 1})
    baseline = min(baselines, key=lambda other: other.figure != count.figure)
    time_gain = _stated(workload, settings, "time_gains", arm)
    return Reference(count, baseline.mean / count.mean, time_gain)


def _is_papers_kind(result: CellResult) -> bool:
    """The paper has neither other policies, nor variants, nor optimizers beyond momentum."""
    settings = result.cell.settings
    momentum = settings.optimizer in ("nesterov", "heavy_ball")
    return result.arm.policy is SHUFFLE and settings.variant == "base" and momentum


def _stated(workload: str, settings: Mapping[str, Any], kind: str, arm: str) -> float | None:
    values = (panel.get(kind, {}).get(arm) for panel in _panels(workload, settings))
    return next((value for value in values if value is not None), None)


def _panels(workload: str, settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    sizes = ("batch_size", "buffer_size", "batch_buffer_size")
    for panel in _paper()["panels"]:
        same_sizes = all(panel.get(key, 1) == settings.get(key, 1) for key in sizes)
        if panel["workload"] == workload and same_sizes:
            yield panel


@cache
def _paper() -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "paper.toml").read_text("utf-8"))
