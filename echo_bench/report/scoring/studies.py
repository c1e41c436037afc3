"""Times from our own studies. A cell is an entry, and a search is what AlgoPerf calls a study."""

import math
import statistics
from collections.abc import Sequence

from echo_bench.errors import InputError
from echo_bench.report.results import COSTS, CellResult, Results
from echo_bench.report.scoring.times import Times

_NOT_OF_AN_ENTRY = ("variant", "space", "target")


def read_studies(studies: Sequence[Results], times: Times, by: str, *, self_tuning: bool) -> None:
    keys = _telling_keys(studies)
    targets: dict[str, tuple[str, float | None]] = {}
    for results in studies:
        if not results.has_target:
            raise InputError(f"{results.where} has no target, as its objective is best_metric.")
        if not results.finished:
            raise InputError(f"{results.where} is unfinished. Run its sweep to the end first.")
        for result in results.cells:
            rule, workload = result.rule, _column(results, result)
            settings = result.cell.settings.as_dict()
            goal = rule.metric, rule.target
            if targets.setdefault(workload, goal) != goal:
                raise InputError(
                    f"{results.where} has another target for {workload} than a study before it, "
                    "so their times cannot be compared. Score them apart."
                )
            if self_tuning and rule.trials > 1:
                raise InputError(
                    f"{results.where} tuned {rule.trials} trials a search, and self-tuning allows "
                    "no search. Run it with --space '{}', or leave out --self-tuning."
                )
            named = [f"{key}={settings[key]}" for key in keys if settings.get(key) is not None]
            time = statistics.median(_by_search(results, result, COSTS[by]))
            times.add(" ".join([result.cell.arm, *named]), workload, time, results.where)


def _column(results: Results, result: CellResult) -> str:
    variant = result.cell.settings.variant
    return results.study.workload + ("" if variant == "base" else f"/{variant}")


def _by_search(results: Results, result: CellResult, column: str) -> list[float]:
    if column == "seconds" and results.study.config.extent.confirm:
        return result.rerun_medians(column)
    if column == "seconds" and any(winner.trial.cohort_size > 1 for winner in result.winners):
        raise InputError(
            f"The winners of {results.where} shared their clock with other trials. Run its sweep "
            "again with --confirm 1, which times each alone."
        )
    return [x.winner.at(column) if x.winner else math.inf for x in result.outcomes]


def _telling_keys(studies: Sequence[Results]) -> list[str]:
    """The studied settings, and those that tell apart like cells of different studies."""
    keys = dict.fromkeys(key for results in studies for key in results.study.studied)
    seen: dict[str, CellResult] = {}
    for results in studies:
        for result in results.cells:
            settings = result.cell.settings.as_dict()
            name = repr([_column(results, result), result.cell.arm, *map(settings.get, keys)])
            other = seen.setdefault(name, result).cell.settings.as_dict()
            different = [key for key in settings if settings[key] != other.get(key)]
            # Another optimizer brings another schedule with it.
            keys |= dict.fromkeys(["optimizer"] if "optimizer" in different else different)
    return [key for key in keys if key not in _NOT_OF_AN_ENTRY]
