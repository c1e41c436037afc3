"""What a point of a search space means in a cell, and that something reads each of its names."""

import itertools
from collections.abc import Iterator, Mapping

from echo_bench import values
from echo_bench.config import algorithms, hparams
from echo_bench.config.own import Files
from echo_bench.config.space import extremes
from echo_bench.errors import InputError, unknown
from echo_bench.settings import CELL_SETTINGS, Settings
from echo_bench.study.records import Point
from echo_bench.training.additions import ADDITIONS, check_additions
from echo_bench.workload import Workload


def choices(workload: Workload) -> set[str]:
    """The settings that a space may vary. Each of their values is compiled on its own."""
    shared = workload.options("data", "augment", "host_augment", "eval_transform")
    return {*algorithms.KINDS, *(key for key in workload.options("model") if key not in shared)}


def chosen(workload: Workload, name: str, value: object) -> object:
    """The checked value of one of the `choices`."""
    return (algorithms.KINDS.get(name) or values.like(workload.options()[name]))(name, value)


def covering_points(workload: Workload, settings: Settings, files: Files) -> list[Point]:
    """A few points, among which each of a space's `choices` takes each of its extremes."""
    tuned = {k: x for k, x in algorithms.tuned(settings, files).items() if k in choices(workload)}
    count = max(map(len, tuned.values()), default=1)
    points = [{name: ends[i % len(ends)] for name, ends in tuned.items()} for i in range(count)]
    return [point for index, point in enumerate(points) if point not in points[:index]]


def resolved(
    workload: Workload, settings: Settings, files: Files, point: Point, steps: int
) -> tuple[Settings, Point, Point]:
    """A point's settings, its hyperparameters, and the settings that it chooses."""
    submission = algorithms.submission(settings, files)
    theirs = {*algorithms.KINDS, *submission.hparams} if submission else set()
    names = sorted(choices(workload) & set(point) - theirs)
    picked = {key: chosen(workload, key, point[key]) for key in names}
    keyed = {settings.key(k) if k in algorithms.KINDS else k: x for k, x in picked.items()}
    settings = Settings.from_dict({**settings.as_dict(), **keyed})
    found = algorithms.defaults(workload, settings.optimizer, settings.schedule, files)
    fixed = {key: x for key, x in settings.as_dict().items() if key in found and x is not None}
    if submission:
        # It has no defaults, so without a point it takes the start of a space.
        space = extremes(settings.space) or extremes(submission.space)
        given = point or {name: ends[0] for name, ends in space.items()}
        found |= {name: x for name, x in given.items() if name not in picked}
        found |= {k: fixed[k] for k in fixed.keys() & settings.named - workload.options().keys()}
    else:
        found |= hparams.translate(point, found, steps) | fixed
    return settings, {name: x for name, x in found.items() if x is not None}, picked


def check_point_names(
    workload: Workload, settings: Settings, files: Files, steps: int, asked: Mapping[str, object]
) -> set[str]:
    """Checks the values in a cell's space, and returns those of `asked` that the cell reads."""
    tuned = algorithms.tuned(settings, files)
    read = choices(workload) & set(asked)
    for name in read & set(tuned):
        for value in tuned[name]:
            chosen(workload, name, value)
    for reader in _readers(workload, settings, files):
        # A submission takes its space as it is, and knows no other spellings.
        if algorithms.submission(settings, files):
            return read | {*extremes(settings.space), *(name for name in asked if name in reader)}
        read |= {name for name in asked if hparams.own_name(name, reader)}
        corners = [{name: ends[0] for name, ends in tuned.items()}]
        corners += [{name: value} for name, ends in tuned.items() for value in ends]
        for point in settings.space if isinstance(settings.space, list) else corners:
            found = hparams.translate(point, reader, steps)
            found |= {k: x for k, x in settings.named.items() if k in reader and x is not None}
            check_additions({k: x for k, x in found.items() if reader[k] is None})
    return read


def unread(workload: Workload, name: str, cells: list[Settings], files: Files) -> InputError:
    """The error for a name that no cell reads."""
    if name in CELL_SETTINGS or name in workload.options():
        return InputError(f"A search space cannot vary {name}. Use --grid {name}=A,B.")
    known = {key for each in cells for reader in _readers(workload, each, files) for key in reader}
    if hparams.own_name(name, dict.fromkeys([*hparams.training_names(), *ADDITIONS])):
        used = sorted({f"{each.optimizer} with the {each.schedule} schedule" for each in cells})
        return InputError(
            f"{name} is not read by {' or '.join(used)}. "
            "Take it out, or set an optimizer or a schedule that reads it."
        )
    return unknown("hyperparameter", name, known | choices(workload), "the search space")


def _readers(workload: Workload, settings: Settings, files: Files) -> Iterator[Point]:
    """The hyperparameters of each pair of optimizer and schedule that a cell's trials can have."""
    tuned = algorithms.tuned(settings, files)
    options = [
        dict.fromkeys(read(key, value) for value in tuned.get(key, [getattr(settings, key)]))
        for key, read in algorithms.KINDS.items()
    ]
    for optimizer, schedule in itertools.product(*options):
        yield algorithms.defaults(workload, optimizer, schedule, files)
