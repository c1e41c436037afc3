"""`replay`: runs a stored trial again, at its own seed and pace, and compares the curves."""

from dataclasses import replace
from typing import Any

from echo_bench.config import revision
from echo_bench.config.request import Changes, resolve
from echo_bench.errors import InputError
from echo_bench.study.folder import locate_trial
from echo_bench.training import devices, hosts
from echo_bench.training.cohort import Cohort
from echo_bench.tuning.prepared import PreparedWorkload
from echo_bench.tuning.search import seed_of


def replay(name: str, file: str, changes: Changes, distributed: bool = False) -> dict[str, Any]:
    """The document that `replay --json` prints. Nothing is stored."""
    if distributed:
        hosts.connect()
    request = resolve(name, changes)
    folder, cell, trial, rerun = locate_trial(file)
    study = folder.read_study()
    revision.check_same_workload(request.name, study, str(folder.path))
    if not trial.steps:
        raise InputError(f"{file} holds a trial that took no step. Choose another.")
    workload = PreparedWorkload(request.with_optimizers_of(study.config))
    if change := revision.difference(cell, workload.fingerprinted(cell)):
        raise InputError(f"{file} cannot be replayed: {change}. Use the files that it ran with.")
    # With the pace given, timing decides nothing, so the copy of remote data will do.
    trainer = replace(workload.trainer(cell), train=workload.data(cell.settings.named).train)
    again = workload.trial(cell, trial.hparams)
    cohort = Cohort(trainer, seed_of(cell, trial.search, rerun), {0: again})
    cohort.paces = trainer.pipeline.paces(trial.pace)
    with devices.fitting():
        cohort.start()
        with cohort.reading():
            while cohort.step < trial.steps and not cohort.spent:
                cohort.advance()
    compared = [column for column in trial.curve if not column.endswith("seconds")]
    return {
        "steps": trial.steps,
        "different": [x for x in compared if again.curve.get(x) != trial.curve[x]],
        "curve": again.curve,
    }
