"""The names of hyperparameters, AlgoPerf's other spellings of them, and their ranges."""

import math
import re
from collections.abc import Mapping

from echo_bench import values
from echo_bench.errors import InputError
from echo_bench.training.optimizers import OPTIMIZERS
from echo_bench.training.schedules import SCHEDULES

_FRACTIONS = (
    "momentum",
    "beta1",
    "beta2",
    "label_smoothing",
    "dropout_rate",
    "warmup_factor",
    "cooldown_factor",
)
_FIRST_MOMENT = {"beta1": "momentum", "momentum": "beta1"}


def training_names() -> set[str]:
    """Every name that some optimizer or schedule reads."""
    readers = [each.hparams for each in OPTIMIZERS.values()]
    return set().union(*readers, *(each.hparams for each in SCHEDULES.values()))


def own_name(name: str, read: Mapping[str, object]) -> str | None:
    """The name in `read` that `name` sets, if any: `one_minus_beta_1` sets `momentum`."""
    bare = re.sub(r"beta_(\d)", r"beta\1", name.removeprefix("one_minus_"))
    spellings = (name, bare, _FIRST_MOMENT.get(bare), re.sub(r"_steps$", "_factor", bare))
    return next((spelling for spelling in spellings if spelling in read), None)


def translate(
    point: Mapping[str, object], read: Mapping[str, object], steps: int
) -> dict[str, float]:
    """The entries of `point` that set something in `read`, under its name there, and checked."""
    translated: dict[str, float] = {}
    for name, given in point.items():
        if (own := own_name(name, read)) is None:
            continue
        if own in translated:
            raise InputError(f"{own} is set twice, the second time as {name}. Keep one.")
        value = values.number(name, given)
        if name != own and name.startswith("one_minus_"):
            value = 1 - value
        elif name != own and name.endswith("_steps"):
            value = min(value / steps, 1)
        translated[own] = check(own, value)
    return translated


def check(name: str, value: object) -> float:
    number = values.number(name, value)
    most = 1 if name in _FRACTIONS else math.inf
    if (name in _FRACTIONS or name in training_names()) and not 0 <= number <= most:
        allowed = "from 0 to 1" if most == 1 else "at least 0"
        raise InputError(f"{name} would be {number:g}. It must be {allowed}.")
    return number
