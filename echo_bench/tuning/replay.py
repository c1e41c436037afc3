"""Runs a stored trial again, on its own seed and at its own pace, and compares the curves."""

import dataclasses
from contextlib import closing
from typing import Any

from echo_bench.config import revision
from echo_bench.config.request import Request
from echo_bench.errors import InputError
from echo_bench.study.folder import locate_trial
from echo_bench.tuning.heat import start
from echo_bench.tuning.rerun import seed_of
from echo_bench.tuning.rig import Rig


def replay(request: Request, file: str) -> dict[str, Any]:
    """The document that `replay --json` prints. Nothing is stored."""
    folder, cell, trial, rerun = locate_trial(file)
    study = folder.read_study()
    revision.check_same_workload(request.name, study, str(folder.path))
    if not trial.steps:
        raise InputError(f"{file} holds a trial that took no step. Choose another.")
    files = study.config["optimizer_files"] | request.config["optimizer_files"]
    rig = Rig(dataclasses.replace(request, config=request.config | {"optimizer_files": files}))
    now = dataclasses.replace(cell, fingerprints=rig.fingerprints(cell.settings))
    if change := revision.difference(cell, now):
        raise InputError(f"{file} cannot be replayed: {change}. Use the files that it ran with.")
    # With the pace given, timing decides nothing, so the copy of remote data will do.
    course = dataclasses.replace(rig.course(cell), train=rig.data(cell.settings).train)
    cohort = start(course, seed_of(cell, trial.search, rerun), {0: rig.trial(cell, trial.hparams)})
    cohort.repeat(trial.pace)
    with closing(cohort.train()) as evaluations:
        while cohort.step < trial.steps and next(evaluations, None) is not None:
            pass
    curve = cohort.members[0].curve
    compared = [name for name in trial.curve if not name.endswith("seconds")]
    return {
        "steps": trial.steps,
        "different": [name for name in compared if curve.get(name) != trial.curve[name]],
        "curve": curve,
    }
