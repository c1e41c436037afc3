"""What a point of a search space means in a cell."""

from echo_bench.config import algorithms, hparams, names
from echo_bench.config.own import Files
from echo_bench.config.space import extremes
from echo_bench.settings import Settings
from echo_bench.study.records import Point
from echo_bench.workload import Workload


def resolved(
    workload: Workload, settings: Settings, files: Files, point: Point, steps: int
) -> tuple[Settings, Point, Point]:
    """A point's settings, its hyperparameters, and the settings that it chooses."""
    submission = algorithms.submission(settings, files)
    theirs = {*algorithms.KINDS, *submission.hparams} if submission else set()
    choices = sorted(names.choices(workload) & set(point) - theirs)
    chosen = {key: names.chosen(workload, key, point[key]) for key in choices}
    settings = Settings.from_dict(settings.as_dict() | chosen)
    values = algorithms.defaults(workload, settings.optimizer, settings.schedule, files)
    fixed = {key: x for key, x in settings.as_dict().items() if key in values and x is not None}
    if submission:
        # It has no defaults, so without a point it takes the start of a space.
        space = extremes(settings.space) or extremes(submission.space)
        given = point or {name: ends[0] for name, ends in space.items()}
        values |= {name: x for name, x in given.items() if name not in chosen}
        values |= {k: fixed[k] for k in fixed.keys() & settings.named - workload.options().keys()}
    else:
        values |= hparams.translate(point, values, steps) | fixed
    return settings, {name: x for name, x in values.items() if x is not None}, chosen
