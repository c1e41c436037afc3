"""Reads AlgoPerf's logs: ENTRY/study_J/WORKLOAD_FRAMEWORK/trial_K/eval_measurements.csv."""

import csv
import io
import json
import math
import re
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from echo_bench import catalog
from echo_bench.errors import InputError, unknown
from echo_bench.report.scoring.times import Times, algoperf_workloads

LOG_NAME = "eval_measurements.csv"
_COLUMNS = {"seconds": "score", "steps": "global_step"}
_MINIMISED = ("loss", "wer", "ppl", "error_rate")
_LEAST_STUDIES = 3


def read_logs(
    folder: Path, times: Times, by: str, targets: Path | None, *, self_tuning: bool, official: bool
) -> None:
    """A study's time is its fastest trial's, and a workload's is the median over studies."""
    if by not in _COLUMNS:
        raise InputError(
            f"The logs in {folder} count no fresh examples. Use --by seconds or steps."
        )
    goals = algoperf_workloads() | (_read_targets(targets) if targets else {})
    hits: dict[tuple[str, str], dict[Path, list[tuple[float, float]]]] = {}
    for file in sorted(folder.absolute().rglob(LOG_NAME)):
        entry, study, workload, trial = ["", "", "", *file.parts][-5:-1]
        if not (re.fullmatch(r"study_\d+", study) and re.fullmatch(r"trial_\d+", trial)):
            times.warnings.append(f"{file} is not in study_J/WORKLOAD/trial_K, and was left out.")
            continue
        workload = re.sub(r"_(jax|pytorch)$", "", workload)
        if workload not in goals:
            error = unknown("workload", workload, goals, str(file))
            raise InputError(f"{error} Or give its target with --targets.")
        hit = _first_hit(file, goals[workload], _COLUMNS[by])
        hits.setdefault((entry, workload), {}).setdefault(file.parents[2], []).append(hit)
    if not hits:
        raise InputError(f"{folder} holds neither a study.json nor AlgoPerf's {LOG_NAME} files.")
    few = []
    for (entry, workload), studies in hits.items():
        if self_tuning and any(len(trials) > 1 for trials in studies.values()):
            raise InputError(
                f"{entry} has several trials a study on {workload}, and self-tuning allows one. "
                "Leave out --self-tuning."
            )
        # The official scorer takes the trial that needed the fewest evaluations.
        best = [min(x)[1] if official else min(time for _, time in x) for x in studies.values()]
        times.add(entry, workload, statistics.median(best), folder)
        if len(studies) < _LEAST_STUDIES:
            few.append(f"{entry} on {workload}")
    if few:
        times.warnings.append(
            f"{len(few)} time(s) rest on fewer than {_LEAST_STUDIES} studies, such as {few[0]}."
        )


def _first_hit(file: Path, goal: Mapping[str, Any], column: str) -> tuple[float, float]:
    """The index and the time of the first evaluation that met the target."""
    metric, sign = f"validation/{goal['metric']}", -1 if goal["metric"] in _MINIMISED else 1
    rows = csv.DictReader(io.StringIO(catalog.read_text(file), newline=""))
    for name in (metric, column) if rows.fieldnames else ():
        if name not in (rows.fieldnames or ()):
            raise InputError(f"{file} has no column {name}. Check that it is this workload's log.")
    for index, row in enumerate(rows):
        try:
            value, time = (float((row[name] or "").strip() or "nan") for name in (metric, column))
        except ValueError as error:
            raise InputError(f"{file}, line {rows.line_num}: {error}. Mend the log.") from error
        if sign * value >= sign * goal["target"] and math.isfinite(time):
            return index, time
    return math.inf, math.inf


def _read_targets(path: Path) -> dict[str, dict[str, Any]]:
    """AlgoPerf's workload_targets.json."""
    text = catalog.read_text(path)
    try:
        return {
            name: {"metric": x["target_metric_name"], "target": float(x["validation_target_value"])}
            for name, x in json.loads(text)["workloads"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not like AlgoPerf's workload_targets.json: under `workloads`, each name "
            "needs a target_metric_name and a validation_target_value."
        ) from error
