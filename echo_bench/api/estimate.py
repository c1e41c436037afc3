"""`sweep --dry-run`: what a study can cost at most, before it is run."""

from typing import Any

from echo_bench import values
from echo_bench.config.cells import Hardware
from echo_bench.config.request import Changes, resolve
from echo_bench.config.revision import draft
from echo_bench.data.splits import Split
from echo_bench.echoing.buffer import row_bytes
from echo_bench.echoing.memory import buffer_bytes
from echo_bench.errors import InputError
from echo_bench.study.folder import Folder
from echo_bench.study.records import Cell, Study
from echo_bench.training import devices
from echo_bench.tuning.pipelines import pipeline_of
from echo_bench.tuning.prepared import PreparedWorkload
from echo_bench.tuning.rule import Rule

_TOTALS = ("trials", "most_steps", "most_reads")


def estimate(
    name: str, changes: Changes, out: str, step_time: float | str | None, accelerators: int
) -> dict[str, Any]:
    """The document that `sweep --dry-run --json` prints.

    The bounds are for trials that run alone and to their budget, and leave out replacements,
    compiling and evaluation. Pruning lowers the steps, and cohorts the reads.
    """
    step_seconds = values.optional(values.positive)("--step-time", step_time)
    request, hardware = resolve(name, changes), Hardware(accelerators, 1, devices.best_precision())
    study = draft(request, Folder(out).find_study(), out, hardware)
    workload = PreparedWorkload(request)
    notes: dict[str, None] = {}
    cells = []
    for cell in study.cells:
        try:
            train = workload.data(cell.settings.named).train
        except InputError as error:
            train = None
            notes[f"The buffer's memory is unknown without the data. {error}"] = None
        cells.append(_cell(study, cell, train))
    totals: dict[str, Any] = {key: sum(cell[key] for cell in cells) for key in _TOTALS}
    for entry in (*cells, totals):
        hours = step_seconds and entry["most_steps"] * step_seconds * accelerators / 3600
        entry["accelerator_hours"] = hours
    totals |= {"searches": study.searches, "cells": cells, "warnings": list(notes)}
    return {"workload": study.workload, **totals}


def _cell(study: Study, cell: Cell, train: Split | None) -> dict[str, Any]:
    pipeline, example_bytes = pipeline_of(cell, train), train and row_bytes(train.sample.values())
    trials = (Rule.of(study, cell, None).trials + study.config.extent.confirm) * study.searches
    steps = cell.looks.last_step
    # Under `auto` the most steps come with the fewest reads, and the budget bounds those.
    most = cell.settings.budget // pipeline.batch_size + (cell.settings.eval_every or 1)
    reads = pipeline.reads(min(most, steps) if pipeline.arm.pace.follows_timing else steps)
    rows = pipeline.stored_rows(pipeline.shards - 1)
    return {
        "arm": cell.arm,
        "label": study.label(cell),
        "trials": trials,
        "most_steps": trials * steps,
        "most_reads": trials * reads,
        "shards": pipeline.shards,
        "buffer_bytes_per_host": example_bytes and buffer_bytes(rows, example_bytes),
    }
