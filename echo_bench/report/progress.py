"""How far a study has come."""

import time
from typing import Any

from echo_bench.report.results import CellResult, Results
from echo_bench.study.folder import Folder
from echo_bench.study.records import STATUSES, Shift

# A worker writes its record four times a minute. Compiling or evaluating may take minutes.
SILENT_SECONDS = 120
STALLED_SECONDS = 1200


def progress(folder: Folder) -> dict[str, Any]:
    """The document that `status --json` prints."""
    results = Results.read(folder)
    study, shifts = results.study, sorted(folder.read_shifts(), key=lambda shift: shift.started)
    # A shard that was started again is shown by its latest run.
    latest = {shift.shard: shift for shift in shifts}
    return {
        "workload": study.workload,
        "metric": study.config["metric"],
        "finished": results.finished,
        "command": study.commands[-1] if study.commands else None,
        "cells": [_cell(result) for result in results.cells],
        "accelerator_hours": sum(shift.accelerator_hours for shift in shifts),
        "workers": [_worker(shift, time.time()) for shift in latest.values()],
    }


def _worker(shift: Shift, now: float) -> dict[str, Any]:
    idle = now - shift.progressed
    stalled = now - shift.updated > SILENT_SECONDS or idle > STALLED_SECONDS
    state = "stalled" if shift.state == "running" and stalled else shift.state
    return {"shard": shift.shard, "state": state, "idle_seconds": idle, **shift.position}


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
