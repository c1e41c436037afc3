"""A study's numbers, as one JSON document."""

import statistics
from dataclasses import asdict
from typing import Any

from echo_bench.report import coverage, fairness, paper, prediction
from echo_bench.report.answer import answer
from echo_bench.report.comparison import Comparison, comparisons
from echo_bench.report.diagnostics import notes, warnings
from echo_bench.report.results import COSTS, CellResult, Results
from echo_bench.report.statistics import spread
from echo_bench.study.records import STATUSES, Trial
from echo_bench.tuning.rule import Winner

_SPREADS = ("fresh_examples", "steps", "reads", "seconds", "value")
# Each gain, and the quantity whose ratio it is.
_GAINS = {"gain": "fresh_examples", "read_gain": "reads", "time_gain": "seconds"}

_WARNING = "Warning: "


def summarize(results: Results, ratio: float | None = None) -> dict[str, Any]:
    """The document that `report --json` prints, with times at this R. What is unknown is None."""
    study, targets = results.study, {result.rule.target for result in results.cells}
    used = {trial.environment for result in results.cells for trial in result.trials}
    data = dict.fromkeys(text for result in results.cells for text in result.cell.data_notes)
    summary = {
        "workload": study.workload,
        "objective": "fresh_examples" if results.has_target else "best_metric",
        "metric": study.cells[0].settings.metric,
        "goal": study.cells[0].settings.goal,
        "target": targets.pop() if len(targets) == 1 else None,
        "trials": max(result.rule.trials for result in results.cells),
        "studied": study.studied,
        "finished": results.finished,
        "equal_looks": results.equal_looks,
        "comparisons": list(map(_comparison, comparisons(results))),
        **({"prediction": prediction.at_ratio(results, ratio)} if ratio else {}),
        "cells": [_cell(results, result) for result in results.cells],
        "running": results.running,
        "data": [text for text in data if not text.startswith(_WARNING)],
        "warnings": [text.removeprefix(_WARNING) for text in data if text.startswith(_WARNING)]
        + warnings(results)
        + fairness.warnings(results),
        "notes": fairness.notes(results) + notes(results),
        "commands": study.commands,
        "environments": [x for name, x in results.environments.items() if name in used],
    }
    return {"answer": answer(summary), **summary}


def as_rows(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """One flat row for each cell."""
    rows = []
    for cell in summary["cells"]:
        reruns = cell["confirmed"] or {}
        rows.append(
            {"workload": summary["workload"], "arm": cell["arm"], "label": cell["label"]}
            | cell["settings"]
            | {key: cell[key] for key in ("target", "searches", "reached", "steps_run")}
            | {f"{name}_{end}": x for name in _SPREADS for end, x in cell[name].items()}
            | _flat(cell, "gain")
            | _flat(cell, "read_gain")
            | {f"confirmed_{x}": reruns[x] for x in ("misses", *_GAINS) if reruns}
        )
    return rows


def _flat(cell: dict[str, Any], gain: str) -> dict[str, Any]:
    low, high = cell[f"{gain}_interval"] or (None, None)
    return {gain: cell[gain], f"{gain}_low": low, f"{gain}_high": high}


def time_spent(trial: Trial) -> dict[str, float]:
    """Where a trial's elapsed time went. `other` is checkpoints and bookkeeping."""
    waiting, training, evaluating = (
        trial.curve[column][-1]
        for column in ("input_wait_seconds", "seconds", "evaluation_seconds")
    )
    parts = {
        "waiting": waiting,
        "stepping": training - waiting,
        "compiling": trial.compile_seconds,
        "evaluating": evaluating,
    }
    elapsed = trial.elapsed_seconds or 0
    return parts | {"other": max(elapsed - sum(parts.values()), 0), "elapsed": elapsed}


def _cell(results: Results, result: CellResult) -> dict[str, Any]:
    winners = [_winner(winner, result) for winner in result.winners]
    difference, difference_interval = results.difference(result)
    keys = ("batch_size", "buffer_size", *results.study.studied)
    known = {name: [winner[name] for winner in winners] for name in _SPREADS}
    statuses, best = result.statuses, coverage.best_of_k(result)
    reference = paper.reference(results.study.workload, result, timed=any(result.reruns))
    return {
        "arm": result.cell.arm,
        "label": result.label,
        "settings": {key: result.cell.settings.value(key) for key in keys},
        "target": result.rule.target,
        "factor": result.factor if winners or result.fixed_factor else None,
        "searches": len(result.searches),
        "finished": result.finished,
        "reached": len(winners) if results.has_target else None,
        "trials": {status: statuses[status] for status in STATUSES},
        "steps_run": sum(trial.steps for trial in result.trials),
        **{name: spread([] if None in xs else xs) for name, xs in known.items()},
        **_gains(result, results.baseline(result), reruns=False),
        "difference": difference,
        "difference_interval": difference_interval,
        "confirmed": _confirmed(results, result),
        "best_of_k": best and {str(k): value for k, value in best.items()},
        "paper": reference and asdict(reference),
        "winners": winners,
    }


def _confirmed(results: Results, result: CellResult) -> dict[str, Any] | None:
    """The winners' reruns. Spreads cover those that met the target, and gains are of `medians`."""
    rule, runs = result.rule, [trial for runs in result.reruns for trial in runs]
    if not runs:
        return None
    _, misses = result.rerun_hits("step")
    best = [x for x in map(result.best_value, runs) if x is not None]
    tests = [x for run in runs if (x := (run.test or {}).get(rule.metric)) is not None]
    # Format version 1 charged every rerun for the one compilation that preceded tuning.
    times = [
        x | {"compiling": 0.0, "elapsed": max(x["elapsed"] - x["compiling"], 0)}
        for x in map(time_spent, runs)
    ]
    return {
        "reruns": len(runs),
        "misses": misses if results.has_target else None,
        **{name: spread(result.rerun_hits(column)[0]) for name, column in COSTS.items()},
        "value": spread(best),
        "test": spread(tests),
        "medians": {x: spread(result.costs(x, reruns=True)) for x in _GAINS.values()},
        **_gains(result, results.baseline(result), reruns=True),
        "streamed": all(run.streamed for run in runs),
        "time": {part: statistics.fmean(each[part] for each in times) for part in times[0]},
    }


def _gains(result: CellResult, baseline: CellResult | None, *, reruns: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, column in _GAINS.items():
        if reruns or column != "seconds":
            found[name], found[f"{name}_interval"] = result.gain_over(
                baseline, column, reruns=reruns
            )
    return found


def _comparison(comparison: Comparison) -> dict[str, Any]:
    baseline, echoing = pair = comparison.baseline, comparison.echoing

    def figures(result: CellResult, *, reruns: bool) -> dict[str, Any]:
        columns = [x for x in _GAINS.values() if reruns or x != "seconds"]
        means = {x: spread(result.costs(x, reruns=reruns))["mean"] for x in columns}
        return means | _gains(result, baseline, reruns=reruns)

    return {
        "name": comparison.name,
        "baseline": baseline.label,
        "echoing": echoing.label,
        "baseline_cells": sum(x.arm.is_baseline for x in comparison.cells),
        "echoing_cells": sum(x.echoes for x in comparison.cells),
        "confirmed": all(x.costs("reads", reruns=True) for x in pair),
        "fastest": _fastest(*fastest) if (fastest := comparison.fastest()) else None,
        "met_at_first_evaluation": any(winner.row == 0 for x in pair for winner in x.winners),
        "arms": [
            {"arm": x.cell.arm, "label": x.label, **figures(x, reruns=False)}
            | {"reruns": figures(x, reruns=True) if any(x.reruns) else None}
            for x in comparison.best
        ],
    }


def _fastest(baseline: CellResult, echoing: CellResult) -> dict[str, Any]:
    gain, interval = echoing.gain_over(baseline, "seconds", reruns=True)
    return {
        "baseline": baseline.label,
        "echoing": echoing.label,
        "baseline_seconds": statistics.fmean(baseline.costs("seconds", reruns=True)),
        "echoing_seconds": statistics.fmean(echoing.costs("seconds", reruns=True)),
        "time_gain": gain,
        "time_gain_interval": interval,
    }


def _winner(winner: Winner, result: CellResult) -> dict[str, Any]:
    return {
        "search": winner.trial.search,
        "trial": winner.trial.trial,
        "fresh_examples": winner.at("fresh_examples"),
        "steps": winner.at("step"),
        "reads": winner.at("reads"),
        # A cohort's clock is shared, so it says nothing about one trial's speed.
        "seconds": winner.at("seconds") if winner.trial.cohort_size == 1 else None,
        "value": winner.at(result.metric_column),
        "hparams": winner.trial.hparams,
    }
