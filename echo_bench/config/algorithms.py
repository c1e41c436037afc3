"""Finds a study's optimizers, and the space and schedule that each has unless told otherwise."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from echo_bench import user_code, values
from echo_bench.config import hparams
from echo_bench.config.space import extremes, load_space, without
from echo_bench.errors import InputError, unknown
from echo_bench.settings import Space
from echo_bench.training.optimizers import OPTIMIZERS, Optimizer
from echo_bench.training.schedules import SCHEDULES
from echo_bench.workload import Workload

# The user's own optimizers: each one's name, which is its file's, and the path of that file.
Files = Mapping[str, str]


def spelt(setting: str, value: Any) -> str:
    """An optimizer's name as it is stored. That of a file is the file's without `.py`."""
    text = str(value).strip()
    return (Path(text).stem if text.endswith(".py") else text).lower().replace("-", "_")


# What reads these two settings, wherever they are given.
KINDS: dict[str, values.Kind] = {"optimizer": spelt, "schedule": values.choice(SCHEDULES)}


def locate(value: Any, folder: Path | None) -> Files:
    """The file that a setting names, if it names one. It is looked for in `folder` first."""
    text = str(value).strip()
    if not text.endswith(".py"):
        return {}
    path = folder / text if folder and (folder / text).is_file() else Path(text).expanduser()
    if not path.is_file():
        raise InputError(f"There is no optimizer file at {text}. Check the path.")
    if (name := spelt("optimizer", text)) in OPTIMIZERS:
        raise InputError(f"{text} has the name of the built-in {name}. Rename the file.")
    return {name: str(path.resolve())}


def find(name: str, files: Files) -> Optimizer:
    if name in files:
        if not (path := Path(files[name])).is_file():
            raise InputError(f"The optimizer {name} is no longer at {path}. Give its path again.")
        return _load(path)
    if name not in OPTIMIZERS:
        error = unknown("optimizer", name, [*OPTIMIZERS, *files])
        raise InputError(f"{error} Or give the path of a .py file.")
    return OPTIMIZERS[name]


def forget_files() -> None:
    """Each request runs an optimizer's file anew, and then keeps to that version."""
    _load.cache_clear()


def is_workloads_own(workload: Workload, name: str) -> bool:
    return name == spelt("optimizer", workload.optimizer)


def defaults(workload: Workload, name: str, schedule: str, files: Files) -> dict[str, Any]:
    """The hyperparameters that the optimizer `name` reads. One that is None is absent until set.

    A workload's defaults for its own optimizer, such as the learning rate, suit no other.
    """
    optimizer = find(name, files)
    read = {**SCHEDULES[schedule].hparams, **optimizer.hparams, **workload.task.hparams}
    # The order is that of the compiled step's arguments, and of the columns in tables.
    read = {key: read[key] for key in (*optimizer.hparams, *read)}
    own = set(find(spelt("optimizer", workload.optimizer), files).hparams)
    left_out = (hparams.training_names() | own) - set(read)
    left_out |= set() if is_workloads_own(workload, name) else own
    kept = {key: x for key, x in workload.hparams.items() if key not in left_out}
    return read | {key: None if x is None else float(x) for key, x in kept.items()}


def default_schedule(workload: Workload, name: str, files: Files) -> str:
    own = workload.schedule if is_workloads_own(workload, name) else None
    schedule = own or find(name, files).schedule
    if schedule not in SCHEDULES:
        raise unknown("schedule", schedule, SCHEDULES)
    return schedule


def default_space(workload: Workload, name: str, schedule: str, files: Files) -> Space:
    """The optimizer's space, without the names that have no meaning in this cell."""
    folder = Path(files[name]).parent if name in files else None
    space = load_space(find(name, files).space, folder)
    read = defaults(workload, name, schedule, files)
    general = hparams.training_names() | {"label_smoothing", "dropout_rate"}
    return without(space, general - {key for key in general if hparams.own_name(key, read)})


def fitting_schedule(preferred: str, space: Space) -> str:
    """The schedule that a space was written for: one that reads all its schedule's names."""
    of_schedules = {key: 0 for schedule in SCHEDULES.values() for key in schedule.hparams}
    asked = {hparams.own_name(name, of_schedules) for name in extremes(space)} - {None}
    fitting = (name for name in (preferred, *SCHEDULES) if asked <= set(SCHEDULES[name].hparams))
    return next(fitting, preferred)


@cache
def _load(path: Path) -> Optimizer:
    optimizer = getattr(user_code.load_module(path), "optimizer", None)
    if not isinstance(optimizer, Optimizer):
        raise InputError(
            f"{path} defines no optimizer. Add `optimizer = echo_bench.Optimizer(...)`."
        )
    return optimizer
