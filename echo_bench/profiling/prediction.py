"""The seconds to target of a finished study's cells, at the stages' measured times."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from echo_bench.profiling.stages import Stages
from echo_bench.report import prediction
from echo_bench.report.results import CellResult, Results
from echo_bench.study.records import Cell


def predict(
    results: Results, stages: Stages, device_seconds: Callable[[Cell], tuple[float, float]]
) -> dict[str, Any]:
    devices: dict[str, tuple[float, float]] = {}

    def speeds(result: CellResult) -> prediction.Speeds:
        if (group := results.group(result, but="buffer_size")) not in devices:
            devices[group] = device_seconds(result.cell)
        own = stages.at_batch_size(result.cell.settings.batch_size)
        own = replace(own, read=0, decode=0, augment=devices[group][0], step=devices[group][1])
        step = own.step_seconds(result.arm.where, result.factor)
        return prediction.Speeds(stages.source / stages.batch_size, step)

    return prediction.predict(results, speeds)
