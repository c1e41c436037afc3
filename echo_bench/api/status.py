"""`status`: how far a study has come."""

import logging
import re
import shlex
import time
from collections.abc import Iterator
from typing import Any

from echo_bench.report.results import CellResult, Results
from echo_bench.study.folder import Folder
from echo_bench.study.records import STATUSES, WorkerRun

# Compiling or evaluating may take minutes.
STALLED_SECONDS = 1200
WATCH_SECONDS = 5
_log = logging.getLogger(__name__)
_PYTHON_TEXT = "|".join(rf"{quote}(\\.|[^{quote}\\])*{quote}" for quote in "'\"")


def status(path: str) -> dict[str, Any]:
    """The document that `status --json` prints."""
    results = Results.read(folder := Folder(path))
    study, runs = results.study, sorted(folder.read_worker_runs(), key=lambda run: run.started)
    # A shard that was started again is shown by its latest run.
    latest = {run.shard: run for run in runs}
    return {
        "workload": study.workload,
        "metric": study.cells[0].settings.metric,
        "finished": results.finished,
        "command": study.commands[-1] if study.commands else None,
        "resume": _writing_to(path, study.commands[-1]) if study.commands else None,
        "cells": [_cell(result) for result in results.cells],
        "running": results.running,
        "accelerator_hours": sum(run.accelerator_hours for run in runs),
        "uncounted": folder.uncounted,
        "workers": [_worker(run, time.time()) for run in latest.values()],
    }


def watch(path: str) -> Iterator[dict[str, Any]]:
    """The status again and again, until the study is finished. It may not have started yet."""
    folder, waiting = Folder(path), False
    while True:
        start = time.monotonic()
        try:
            if folder.find_study():
                yield (document := status(path))
                if document["finished"]:
                    return
            elif not waiting:
                waiting = True
                _log.info("Waiting for a study in %s", path)
        except PermissionError:
            raise
        except OSError as error:
            _log.warning("Cannot read the study just now: %s", error)
        # A large study in a bucket takes many requests.
        time.sleep(max(WATCH_SECONDS, time.monotonic() - start))


def _writing_to(out: str, command: str) -> str:
    """A stored command or Python call, for the study where it is now."""
    if command.startswith("echo_bench."):
        return re.sub(f", out=({_PYTHON_TEXT})", lambda _: f", out={out!r}", command, count=1)
    words = shlex.split(command)
    for index, word in enumerate(words):
        if word == "--out":
            words[index + 1] = out
        elif word.startswith("--out="):
            words[index] = f"--out={out}"
    # `demo` has a folder of its own.
    named = any(word.partition("=")[0] == "--out" for word in words)
    return shlex.join(words if named else [*words, "--out", out])


def _worker(run: WorkerRun, now: float) -> dict[str, Any]:
    idle = now - run.progressed
    stalled = not run.is_alive(now) or idle > STALLED_SECONDS
    state = "stalled" if run.state == "running" and stalled else run.state
    return {"shard": run.shard, "state": state, "idle_seconds": idle, **run.position}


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
