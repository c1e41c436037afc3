"""Turns a config into cells, each with every setting resolved and checked."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from echo_bench.echoing.arm import Arm
from echo_bench.errors import InputError, unknown
from echo_bench.training import devices, hosts
from echo_bench.tuning import hparams, values
from echo_bench.tuning.config import CELL, EXECUTION, EXTENT
from echo_bench.tuning.space import extremes, without
from echo_bench.workload import Workload

MAX_CELLS = 1_000
MAX_EVALUATIONS = 100_000

Settings = dict[str, Any]


@dataclass(frozen=True)
class Hardware:
    """What a study runs on."""

    devices: int
    hosts: int
    platform: str

    @classmethod
    def present(cls) -> "Hardware":
        return cls(devices.count(), hosts.count(), devices.platform())


def expand(
    workload: Workload, config: Mapping[str, Any], hardware: Hardware | None = None
) -> list[tuple[str, str, Settings]]:
    """The name, arm and settings of each cell. Without `hardware`, no device is touched."""
    hardware = hardware or Hardware(1, 1, "cpu")
    grid = config["grid"]
    count = len(config["arms"]) * math.prod(map(len, grid.values()))
    if count > MAX_CELLS:
        raise InputError(f"The grid makes {count:,} cells, over the limit of {MAX_CELLS:,}.")
    cells = {}
    read: set[str] = set()
    asked: dict[str, None] = {}
    for combination in itertools.product(*grid.values()):
        settings = _overridden(workload, config, dict(zip(grid, combination, strict=True)))
        fixed = [key for key in settings if key not in CELL and key not in workload.options()]
        asked |= dict.fromkeys([*fixed, *extremes(settings["space"])])
        settings = _completed(workload, settings, config, hardware)
        for arm in map(Arm.parse, config["arms"]):
            own = _for_arm(arm, settings)
            _check_sizes(arm, own, hardware)
            read |= _check_point_names(workload, arm, own, asked)
            name = _folder_name(arm, {key: own[key] for key in grid})
            cells[name] = (name, str(arm), own)
    for name in asked:
        if name not in read:
            raise _unread(workload, name, [settings for _, _, settings in cells.values()])
    return list(cells.values())


def choices(workload: Workload) -> set[str]:
    """The settings that a space may vary. Each of their values is compiled on its own."""
    shared = workload.options("data", "augment")
    return {
        "optimizer",
        "schedule",
        *(key for key in workload.options("model") if key not in shared),
    }


def choice_kind(workload: Workload, name: str) -> values.Kind:
    return CELL[name][0] if name in CELL else values.like(workload.options()[name])


def _overridden(workload: Workload, config: Mapping[str, Any], studied: Settings) -> Settings:
    settings = {key: x for key, x in config.items() if key not in (*EXTENT, *EXECUTION)} | studied
    for override in config["overrides"]:
        if all(studied[key] == value for key, value in override["when"].items()):
            settings |= override["set"]
    plain = {*CELL, *workload.options(), *studied}
    return {key: value for key, value in settings.items() if key in plain or value is not None}


def _completed(
    workload: Workload, settings: Settings, config: Mapping[str, Any], hardware: Hardware
) -> Settings:
    settings = dict(settings)
    batch_size = settings["batch_size"]
    settings["shards"] = settings["shards"] or hardware.hosts
    settings["eval_every"] = settings["eval_every"] or max(
        1, settings["budget"] // batch_size // 100
    )
    if settings["eval_batch_size"] is None:
        settings["eval_batch_size"] = min(batch_size, settings["microbatch_size"] or batch_size)
    if settings["precision"] == "auto":
        half = hardware.platform == "tpu" and workload.takes_dtype
        settings["precision"] = "bfloat16" if half else "float32"
    if settings["precision"] != "float32" and not workload.takes_dtype:
        raise InputError(
            "precision is bfloat16, but the workload's `model` has no `dtype` parameter."
        )
    # A hyperparameter with a value of its own is not tuned, and nor is a studied setting.
    fixed = {key: 0 for key in settings if key not in CELL and key not in workload.options()}
    tuned = extremes(settings["space"])
    pinned = {name for name in tuned if hparams.own_name(name, fixed) or name in config["grid"]}
    settings["space"] = without(settings["space"], pinned)
    return settings


def _for_arm(arm: Arm, settings: Settings) -> Settings:
    """Resets what the arm does not read, so that a grid over it makes no equal cells."""
    batches = settings["batch_buffer_size"] if arm.place == "batch" else 1
    shuffles_copies = batches > 1 or arm.place not in ("none", "batch")
    return settings | {
        "batch_buffer_size": batches,
        "spaced": settings["spaced"] and shuffles_copies,
        "max_factor": settings["max_factor"] if str(arm).endswith(":auto") else None,
    }


def _check_sizes(arm: Arm, settings: Settings, hardware: Hardware) -> None:
    batch_size, budget, stop_at = settings["batch_size"], settings["budget"], settings["stop_at"]
    for parts, what in ((hardware.devices, "devices"), (settings["shards"], "data shards")):
        if batch_size % parts:
            raise InputError(
                f"batch_size {batch_size} does not divide among {parts} {what}. "
                f"Use a multiple of {parts}, such as {-(-batch_size // parts) * parts}."
            )
    if budget < batch_size:
        raise InputError(f"budget {budget} is less than one batch of {batch_size}. Raise it.")
    if arm.steps(budget, batch_size) // settings["eval_every"] > MAX_EVALUATIONS:
        raise InputError(
            f"A trial of {arm} would be evaluated over the limit of {MAX_EVALUATIONS:,} times. "
            "Raise eval_every, or lower the budget or the echo factor."
        )
    sign = 1 if settings["goal"] == "max" else -1
    if stop_at is not None and sign * stop_at < sign * settings["target"]:
        raise InputError(
            f"stop_at {stop_at:g} is easier than the target {settings['target']:g}, so no trial "
            "would go on to the target. Make it harder, or leave it out."
        )


def _readers(workload: Workload, settings: Settings) -> Iterator[dict[str, float]]:
    """The hyperparameters of each pair of optimizer and schedule that a cell's trials can have."""
    tuned = extremes(settings["space"])
    optimizers, schedules = (
        [CELL[key][0](key, value) for value in tuned.get(key, [settings[key]])]
        for key in ("optimizer", "schedule")
    )
    for pair in itertools.product(dict.fromkeys(optimizers), dict.fromkeys(schedules)):
        yield hparams.defaults(workload, *pair)


def _check_point_names(
    workload: Workload, arm: Arm, settings: Settings, asked: Mapping[str, None]
) -> set[str]:
    """Checks the values in a cell's space, and returns those of `asked` that the cell reads."""
    tuned, steps = (
        extremes(settings["space"]),
        arm.steps(settings["budget"], settings["batch_size"]),
    )
    read = choices(workload) & set(asked)
    for name in read & set(tuned):
        for value in tuned[name]:
            choice_kind(workload, name)(name, value)
    for reader in _readers(workload, settings):
        read |= {name for name in asked if hparams.own_name(name, reader)}
        corners = [{name: ends[0] for name, ends in tuned.items()}]
        corners += [{name: value} for name, ends in tuned.items() for value in ends]
        for point in settings["space"] if isinstance(settings["space"], list) else corners:
            hparams.translate(point, reader, steps)
    return read


def _unread(workload: Workload, name: str, cells: list[Settings]) -> InputError:
    if name in CELL or name in workload.options():
        return InputError(f"A search space cannot vary {name}. Use --grid {name}=A,B.")
    known = {key for each in cells for reader in _readers(workload, each) for key in reader}
    if name in hparams.training_names():
        used = sorted(
            {f"{each['optimizer']} with the {each['schedule']} schedule" for each in cells}
        )
        return InputError(
            f"{name} is not read by {' or '.join(used)}. "
            "Take it out, or set an optimizer or a schedule that reads it."
        )
    return unknown("hyperparameter", name, known | choices(workload), "the search space")


def _folder_name(arm: Arm, studied: Settings) -> str:
    name = "_".join([str(arm).replace(":", "-"), *(f"{k}-{v}" for k, v in studied.items())])
    safe = re.sub(r"[^a-z0-9_.+-]", "_", name.lower())[:100]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
