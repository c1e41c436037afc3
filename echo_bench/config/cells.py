"""Turns a config into cells, each with every setting resolved and checked."""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from echo_bench.config import algorithms, hparams
from echo_bench.config.names import check_point_names, unread
from echo_bench.config.request import CELL, EXECUTION, EXTENT, NOTED
from echo_bench.config.space import extremes, without
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.spaced import check_room
from echo_bench.errors import InputError
from echo_bench.training import devices, hosts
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
    grid, files = config["grid"], config["optimizer_files"]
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
            read |= check_point_names(workload, own, files, most_steps(arm, own), asked)
            name = _folder_name(arm, {key: own[key] for key in grid})
            cells[name] = (name, str(arm), own)
    every = [settings for _, _, settings in cells.values()]
    for name in asked:
        if name not in read:
            raise unread(workload, name, every, files)
    if config["spaced"] and config["arms"] != ["none"] and not any(x["spaced"] for x in every):
        raise InputError(
            "spaced is true, but no arm can be spaced. Use a fixed factor, and for the batch arm "
            "a batch_buffer_size of at least that factor."
        )
    return list(cells.values())


def most_steps(arm: Arm, settings: Settings) -> int:
    """The steps that a cell's budget pays for: under `auto`, at the largest factor."""
    return arm.capped(settings["max_factor"]).steps(settings["budget"], settings["batch_size"])


def _overridden(workload: Workload, config: Mapping[str, Any], studied: Settings) -> Settings:
    """The workload's defaults, then its variant's, then all that the user asked for."""
    settings = {key: x for key, x in config.items() if key not in (*EXTENT, *EXECUTION, *NOTED)}
    asked = {key: settings[key] for key in config["given"] if key in settings} | studied
    for override in config["overrides"]:
        if all(studied[key] == value for key, value in override["when"].items()):
            asked |= override["set"]
    asked = config["variants"][(settings | asked)["variant"]] | asked
    settings |= asked
    name, files = settings["optimizer"], config["optimizer_files"]
    if "schedule" not in asked:
        settings["schedule"] = algorithms.default_schedule(workload, name, files)
    own = algorithms.is_workloads_own(workload, name)
    if "space" not in asked and (settings["space"] is None or not own):
        settings["space"] = algorithms.default_space(workload, settings, files)
    elif "schedule" not in asked:
        settings["schedule"] = algorithms.fitting_schedule(settings["schedule"], settings["space"])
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
    held = {*config["grid"], *config["variants"][settings["variant"]]}
    pinned = {x for x in extremes(settings["space"]) if hparams.own_name(x, fixed) or x in held}
    settings["space"] = without(settings["space"], pinned)
    return settings


def _for_arm(arm: Arm, settings: Settings) -> Settings:
    """Resets what the arm does not read, so that a grid over it makes no equal cells."""
    batches = settings["batch_buffer_size"] if arm.place == "batch" else 1
    shuffles_copies = batches > 1 or arm.place not in ("none", "batch")
    return settings | {
        "batch_buffer_size": batches,
        "spaced": settings["spaced"] and shuffles_copies and not arm.auto,
        "max_factor": settings["max_factor"] if arm.auto else None,
        # Fused steps would have their repeats decided long before they are due.
        "steps_per_call": 1 if arm.auto else settings["steps_per_call"],
    }


def _check_sizes(arm: Arm, settings: Settings, hardware: Hardware) -> None:
    batch_size, budget, stop_at = settings["batch_size"], settings["budget"], settings["stop_at"]
    shards = settings["shards"]
    for parts, what in ((hardware.devices, "devices"), (shards, "data shards")):
        if batch_size % parts:
            raise InputError(
                f"batch_size {batch_size} does not divide among {parts} {what}. "
                f"Use a multiple of {parts}, such as {-(-batch_size // parts) * parts}."
            )
    if budget < batch_size:
        raise InputError(f"budget {budget} is less than one batch of {batch_size}. Raise it.")
    if most_steps(arm, settings) // settings["eval_every"] > MAX_EVALUATIONS:
        raise InputError(
            f"A trial of {arm} would be evaluated over the limit of {MAX_EVALUATIONS:,} times. "
            "Raise eval_every, or lower the budget or the echo factor."
        )
    if arm.auto and shards % hardware.hosts:
        raise InputError(
            f"Under {arm} each host follows its own reading, so the {shards} data shard(s) must "
            f"divide among the {hardware.hosts} hosts. Start a study with shards={hardware.hosts}."
        )
    if settings["spaced"] and arm.place == "batch":
        check_room(arm.factor, settings["batch_buffer_size"], 1, "batch_buffer_size")
    elif settings["spaced"]:
        check_room(arm.factor, settings["buffer_size"], batch_size, "buffer_size")
    sign = 1 if settings["goal"] == "max" else -1
    if stop_at is not None and sign * stop_at < sign * settings["target"]:
        raise InputError(
            f"stop_at {stop_at:g} is easier than the target {settings['target']:g}, so no trial "
            "would go on to the target. Make it harder, or leave it out."
        )


def _folder_name(arm: Arm, studied: Settings) -> str:
    name = "_".join([str(arm).replace(":", "-"), *(f"{k}-{v}" for k, v in studied.items())])
    name = re.sub(r"-(True|False)\b", lambda flag: flag[0].lower(), name)
    safe = re.sub(r"[^a-z0-9_.+-]", "_", name.lower())[:100]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
