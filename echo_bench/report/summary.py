"""A study's numbers, as one JSON document and as a table."""

from dataclasses import asdict
from typing import Any

from echo_bench.report.diagnostics import warnings
from echo_bench.report.results import CellResult, Results
from echo_bench.report.statistics import spread
from echo_bench.store.records import STATUSES
from echo_bench.tuning.search import Winner

_SPREADS = ("fresh_examples", "steps", "reads", "seconds", "value")


def summarize(results: Results) -> dict[str, Any]:
    """The document that `report --json` prints. What is unknown is None."""
    study = results.study
    return {
        "workload": study.workload,
        "objective": study.config["objective"],
        "metric": study.config["metric"],
        "target": study.config["target"] if results.has_target else None,
        "trials": max(result.rule.trials for result in results.cells),
        "studied": study.studied,
        "cells": [_cell(results, result) for result in results.cells],
        "warnings": warnings(results),
    }


def as_rows(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """One flat row for each cell."""
    rows = []
    for cell in summary["cells"]:
        low, high = cell["gain_interval"] or (None, None)
        rows.append(
            {"workload": summary["workload"], "arm": cell["arm"], **cell["settings"]}
            | {key: cell[key] for key in ("target", "searches", "reached", "steps_run")}
            | {f"{name}_{end}": x for name in _SPREADS for end, x in cell[name].items()}
            | {"gain": cell["gain"], "gain_low": low, "gain_high": high}
        )
    return rows


def _cell(results: Results, result: CellResult) -> dict[str, Any]:
    winners = [_winner(winner, result) for winner in result.winners]
    ratio, interval = results.gain(result)
    keys = ("batch_size", "buffer_size", *results.study.studied)
    known = {name: [winner[name] for winner in winners] for name in _SPREADS}
    statuses = result.statuses
    return {
        "arm": result.cell.arm,
        "label": result.label,
        "settings": {key: result.cell.settings[key] for key in keys},
        "target": result.rule.target,
        "searches": len(result.searches),
        "finished": result.finished,
        "reached": len(winners) if results.has_target else None,
        "trials": {status: statuses[status] for status in STATUSES},
        "steps_run": sum(trial.steps for trial in result.trials),
        **{name: asdict(spread([] if None in xs else xs)) for name, xs in known.items()},
        "gain": ratio,
        "gain_interval": interval,
        "winners": winners,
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
