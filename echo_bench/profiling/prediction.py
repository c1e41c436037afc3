"""The time to target of a finished study's arms, from their counts and the stages' times."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from echo_bench.errors import InputError
from echo_bench.profiling.stages import Stages
from echo_bench.report.results import Results
from echo_bench.study.records import Cell


def check_finished(results: Results) -> None:
    if not results.has_target or not any(result.complete for result in results.cells):
        raise InputError(
            f"No cell of {results.where} has reached a target in all its searches, so no time can "
            "be predicted. Finish the sweep, or give another study."
        )


def predict(
    results: Results, stages: Stages, device_seconds: Callable[[Cell], tuple[float, float]]
) -> dict[str, Any]:
    """The wait for the buffer's fill, and then the winners' steps at the arm's pace."""
    cells: list[dict[str, Any]] = []
    devices: dict[str, tuple[float, float]] = {}
    for result in results.cells:
        seconds = None
        if result.complete:
            if (group := results.group(result)) not in devices:
                devices[group] = device_seconds(result.cell)
            own = stages.at_batch_size(result.cell.settings.batch_size)
            own = replace(own, augment=devices[group][0], step=devices[group][1])
            steps, reads, fresh = (
                statistics.fmean(result.column(x)) for x in ("step", "reads", "fresh_examples")
            )
            filling = (reads - fresh) * own.source / own.batch_size
            seconds = filling + steps * own.step_seconds(result.arm.where, result.factor)
        cells.append({"label": result.label, "arm": result.cell.arm, "seconds": seconds})
    best = min((cell for cell in cells if cell["seconds"]), key=lambda cell: cell["seconds"])
    return {"cells": cells, "best": best["label"]}
