"""Finds a study's optimizers and schedules, and the defaults that come with each."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from echo_bench import values
from echo_bench.config import hparams, own
from echo_bench.config.own import Files
from echo_bench.config.space import extremes, load_space, without
from echo_bench.errors import InputError, unknown
from echo_bench.settings import Settings, Space
from echo_bench.study.migration import LATER_ALGORITHMS
from echo_bench.training.additions import ADDITIONS
from echo_bench.training.optimizers import OPTIMIZERS, Optimizer
from echo_bench.training.schedules import SCHEDULES, Schedule
from echo_bench.training.submissions.file import Submission, is_submission, load_submission
from echo_bench.workload import Workload

_BUILT_IN: dict[str, Mapping[str, object]] = {"optimizer": OPTIMIZERS, "schedule": SCHEDULES}
_CLASSES = {"optimizer": Optimizer, "schedule": Schedule}
# What each file gave, by kind and path.
_loaded: dict[tuple[str, str], Any] = {}


def spelt(setting: str, value: object) -> str:
    """A name as it is stored. That of a file is the file's without `.py`.

    Most of AlgoPerf's submissions share a file name, so `amos/submission.py` is `amos_submission`.
    """
    if not isinstance(value, (str, os.PathLike, _CLASSES[setting])):
        raise InputError(
            f"{setting} is a {type(value).__name__}. Give a name, a .py file or an "
            f"echo_bench.{setting.title()}."
        )
    text = str(value.name if isinstance(value, Optimizer | Schedule) else value).strip()
    if text.endswith(".py"):
        path = Path(text)
        folders = [x for x in path.parts[:-1] if x not in ("/", "..", "~", "jax")]
        shared = (setting, path.stem) == ("optimizer", "submission")
        shared = shared and (not path.is_file() or is_submission(path))
        text = "_".join([*folders[-1:], path.stem]) if shared else path.stem
    return text.lower().replace("-", "_")


# What reads these two settings, wherever they are given.
KINDS: dict[str, values.Kind] = dict.fromkeys(_BUILT_IN, spelt)


def locate(kind: str, value: object, folder: Path | None) -> str | None:
    """Where the user's own optimizer or schedule is, if `value` is one."""
    if isinstance(value, _CLASSES[kind]):
        place: str = own.Object.of(value)
    elif (text := str(value).strip()).endswith(".py"):
        place = str(own.locate(kind, text, folder).resolve())
    else:
        return None
    if (name := spelt(kind, value)) in _BUILT_IN[kind].keys() - LATER_ALGORITHMS:
        raise InputError(f"Your {kind} has the name of the built-in {name}. Rename it.")
    return place


def optimizer(name: str, files: Files) -> Optimizer | Submission:
    return find("optimizer", name, files)


def find(kind: str, name: str, files: Files) -> Any:
    if (place := files[kind].get(name)) is None:
        if name not in _BUILT_IN[kind]:
            error = unknown(kind, name, [*_BUILT_IN[kind], *files[kind]])
            raise InputError(f"{error} Or give the path of a .py file.")
        return _BUILT_IN[kind][name]
    if kind == "optimizer" and (kind, place) not in _loaded and _is_submission(place):
        _loaded[kind, place] = _submission(Path(place))
    if isinstance(place, own.Object) or (kind, place) not in _loaded:
        if not isinstance(found := own.load(kind, name, files), _CLASSES[kind]):
            raise InputError(
                f"{place} defines no {kind}. Add `{kind} = echo_bench.{kind.title()}(...)`."
            )
        if isinstance(place, own.Object):
            return found
        _loaded[kind, place] = found
    return _loaded[kind, place]


def submission(settings: Settings, files: Files) -> Submission | None:
    found = optimizer(settings.optimizer, files)
    return found if isinstance(found, Submission) else None


def tuned(settings: Settings, files: Files) -> dict[str, list[object]]:
    """The extremes of a cell's space, but for the names that only its submission is to read."""
    found = submission(settings, files)
    theirs = {*KINDS, *found.hparams} if found else set()
    return {name: x for name, x in extremes(settings.space).items() if name not in theirs}


def _is_submission(place: str) -> bool:
    return Path(place).is_file() and is_submission(Path(place))


def _submission(path: Path) -> Submission:
    found = load_submission(path)
    space = load_space(found.space)
    return replace(found, space=space, hparams=dict.fromkeys([*found.hparams, *extremes(space)]))


def forget_files() -> None:
    """Each request runs the user's files anew, and then keeps to that version."""
    _loaded.clear()


def fingerprints(settings: Settings, files: Files) -> dict[str, str]:
    """Those of the user's own. A space may choose among several, so its cell depends on each."""
    found = {}
    for kind in KINDS:
        choices = tuned(settings, files).get(kind, [getattr(settings, kind)])
        names = dict.fromkeys(map(str, choices))
        if places := [files[kind][name] for name in names if name in files[kind]]:
            # A submission may import from folders above its own.
            loaded = (find(kind, name, files) for name in names)
            places += [str(x) for each in loaded for x in getattr(each, "files", ())[1:]]
            found[kind] = "-".join(map(own.fingerprint, places))
    return found


def is_workloads_own(workload: Workload, name: str) -> bool:
    return name == spelt("optimizer", workload.optimizer)


def defaults(workload: Workload, name: str, schedule: str, files: Files) -> dict[str, Any]:
    """The hyperparameters that the optimizer `name` reads. One that is None is absent until set.

    A workload's defaults for its own optimizer, such as the learning rate, suit no other.
    """
    if isinstance(chosen := optimizer(name, files), Submission):
        own_names = {*workload.task.hparams, *workload.hparams} - hparams.training_names()
        return dict.fromkeys([*chosen.hparams, *sorted(own_names - {"label_smoothing"})])
    read = {**find("schedule", schedule, files).hparams, **chosen.hparams, **workload.task.hparams}
    # The order is that of the compiled step's arguments, and of the columns in tables.
    read = {key: read[key] for key in (*chosen.hparams, *read)}
    usual = spelt("optimizer", workload.optimizer)
    its_own = set(optimizer(usual, files).hparams)
    scheduled = find("schedule", default_schedule(workload, usual, files), files).hparams
    left_out = {*hparams.training_names(), *its_own, *scheduled} - set(read)
    left_out |= set() if name == usual else its_own
    kept = {key: x for key, x in workload.hparams.items() if key not in left_out}
    read |= {key: None if x is None else float(x) for key, x in kept.items()}
    return read | {key: read.get(key) for key in additions(workload, name, schedule, files)}


def additions(workload: Workload, name: str, schedule: str, files: Files) -> list[str]:
    """Those whose names the user's own code does not declare for itself."""
    own_names = [optimizer(name, files).hparams, find("schedule", schedule, files).hparams]
    taken = set().union(*own_names, workload.task.hparams, workload.options())
    return [key for key in ADDITIONS if key not in taken]


def asks_for_additions(workload: Workload, settings: Settings, files: Files) -> bool:
    """Whether a cell's values or its space name one that the workload does not declare."""
    names = additions(workload, settings.optimizer, settings.schedule, files)
    free = {name: 0 for name in names if name not in workload.hparams}
    asked = (*settings.named, *extremes(settings.space))
    return not submission(settings, files) and any(hparams.own_name(x, free) for x in asked)


def of_model(workload: Workload) -> dict[str, float]:
    """The defaults that the model and the loss get, where a submission takes the steps."""
    stated = {**workload.task.hparams, **workload.hparams}
    return {name: value for name, value in stated.items() if value is not None}


def default_schedule(workload: Workload, name: str, files: Files) -> str:
    stated = workload.schedule if is_workloads_own(workload, name) else None
    return spelt("schedule", stated or optimizer(name, files).schedule)


def default_space(workload: Workload, name: str, schedule: str, files: Files) -> Space:
    """The optimizer's space, without the names that have no meaning in this cell."""
    if isinstance(chosen := optimizer(name, files), Submission):
        return chosen.space
    source = own.source("optimizer", name, files)
    space = load_space(chosen.space, source and source.parent)
    read = defaults(workload, name, schedule, files)
    general = hparams.training_names() | {"label_smoothing", "dropout_rate"}
    return without(space, general - {key for key in general if hparams.own_name(key, read)})


def fitting_schedule(preferred: str, space: Space) -> str:
    """The schedule that a space was written for: one that reads all its schedule's names."""
    if preferred not in SCHEDULES:
        return preferred
    of_schedules = {key: 0 for each in SCHEDULES.values() for key in each.hparams}
    asked = {hparams.own_name(name, of_schedules) for name in extremes(space)} - {None}
    fitting = (name for name in (preferred, *SCHEDULES) if asked <= set(SCHEDULES[name].hparams))
    return next(fitting, preferred)
