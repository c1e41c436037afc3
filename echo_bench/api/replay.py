"""`replay`: runs a stored trial again, at its own seed and pace, and compares the curves."""

import math
from typing import Any

from echo_bench.config import revision
from echo_bench.config.request import Changes, resolve
from echo_bench.errors import InputError
from echo_bench.study.folder import locate_trial
from echo_bench.training import devices, hosts
from echo_bench.tuning import again
from echo_bench.tuning.prepared import PreparedWorkload

# A GPU adds in an order that varies from run to run, and training enlarges the differences.
_GPU_TOLERANCE = 0.05


def replay(
    name: str,
    file: str,
    changes: Changes,
    distributed: bool = False,
    tolerance: float | None = None,
) -> dict[str, Any]:
    """The document that `replay --json` prints. Nothing is stored."""
    if distributed:
        hosts.connect()
    request = resolve(name, changes)
    folder, cell, trial, rerun = locate_trial(file)
    study = folder.read_study()
    revision.check_same_workload(request.name, study, str(folder.path))
    if not trial.steps:
        raise InputError(f"{file} holds a trial that took no step. Choose another.")
    workload = PreparedWorkload(request.with_files_of(study.config))
    if change := revision.difference(cell, workload.fingerprinted(cell)):
        raise InputError(f"{file} cannot be replayed: {change}. Use the files that it ran with.")
    cohort = again.cohort_of(workload, cell, trial, rerun)
    again.train(cohort, trial.steps)
    curve = cohort.trials[trial.trial].curve
    if tolerance is None:
        tolerance = _GPU_TOLERANCE if devices.platform() == "gpu" else 0.0
    compared = {name: x for name, x in trial.curve.items() if not name.endswith("seconds")}
    gaps = {name: _gap(stored, curve.get(name, [])) for name, stored in compared.items()}
    return {
        "steps": trial.steps,
        "different": [name for name, gap in gaps.items() if not gap <= tolerance],
        "equal": not any(gaps.values()),
        "tolerance": tolerance,
        "curve": curve,
    }


def _gap(stored: list[Any], found: list[Any]) -> float:
    """The largest difference, as a share of the largest value. It is infinite if counts differ."""
    if stored == found:
        return 0.0
    if len(stored) != len(found):
        return math.inf
    pairs = [pair for pair in zip(stored, found, strict=True) if pair[0] != pair[1]]
    if not all(isinstance(value, float) for pair in pairs for value in pair):
        return math.inf
    largest = max(abs(value) for value in (*stored, *found) if value is not None)
    return max(abs(first - second) for first, second in pairs) / largest
