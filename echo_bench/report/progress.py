"""How far a study has come."""

from typing import Any

from echo_bench.report.results import CellResult, Results
from echo_bench.store.folder import Folder
from echo_bench.store.records import STATUSES


def progress(folder: Folder) -> dict[str, Any]:
    """The document that `status --json` prints."""
    results = Results.read(folder)
    study = results.study
    return {
        "workload": study.workload,
        "metric": study.config["metric"],
        "finished": all(result.finished == study.searches for result in results.cells),
        "command": study.commands[-1] if study.commands else None,
        "cells": [_cell(result) for result in results.cells],
    }


def _cell(result: CellResult) -> dict[str, Any]:
    leaders = [outcome.leader for outcome in result.outcomes if outcome.leader]
    counts = [] if result.rule.target is None else [x.at("fresh_examples") for x in leaders]
    statuses = result.statuses
    return {
        "arm": result.cell.arm,
        "label": result.label,
        "searches": len(result.searches),
        "finished": result.finished,
        "trials": {status: statuses[status] for status in STATUSES},
        "fewest_fresh_examples": min(counts, default=None),
        "best_value": result.best_value(),
    }
