"""Turns a config into cells, each with every setting resolved and checked."""

import hashlib
import itertools
import math
import re
from dataclasses import dataclass, replace

from echo_bench.config import algorithms, hparams, policies
from echo_bench.config.names import check_point_names, unread
from echo_bench.config.space import extremes, without
from echo_bench.echoing.arm import SHUFFLE, Arm
from echo_bench.echoing.policies import POLICIES
from echo_bench.echoing.policy import check_size, forgets_oldest, needs_losses
from echo_bench.errors import InputError
from echo_bench.settings import DEFAULT_MEMORY, Config, Settings, Values
from echo_bench.study.looks import equal_looks
from echo_bench.study.records import Cell
from echo_bench.training import devices, hosts
from echo_bench.workload import Workload

MAX_CELLS = 1_000
MAX_EVALUATIONS = 100_000


@dataclass(frozen=True)
class Hardware:
    """What a study runs on. `precision` is what `auto` stands for there."""

    devices: int
    hosts: int
    precision: str = "float32"

    @classmethod
    def present(cls) -> "Hardware":
        return cls(devices.count(), hosts.count(), devices.best_precision())


def expand(workload: Workload, config: Config, hardware: Hardware | None = None) -> list[Cell]:
    """The cells, without fingerprints. Without `hardware`, no device is touched."""
    hardware = hardware or Hardware(1, 1)
    extent, files = config.extent, config.files
    _check_grid(config)
    arms = [policies.loaded(Arm.parse(arm), files) for arm in extent.arms]
    cells = {}
    read: set[str] = set()
    asked: dict[str, None] = {}
    for combination in itertools.product(*extent.grid.values()):
        layered = _layered(workload, config, dict(zip(extent.grid, combination, strict=True)))
        fixed = [key for key in layered.named if key not in workload.options()]
        asked |= dict.fromkeys([*fixed, *extremes(layered.space)])
        common = _completed(workload, layered, config, hardware)
        # A policy without a buffer has one cell for all the sizes of a grid.
        repeated = common.buffer_size in extent.grid.get(common.key("buffer_size"), [])[1:]
        for arm in (x for x in arms if x.sized_by == "buffer_size" or not repeated):
            settings = _for_arm(arm, common, hardware)
            if algorithms.submission(settings, files):
                _check_submission(arm, settings, hardware)
            name = _folder_name(arm, {key: settings.value(key) for key in extent.grid})
            counts = (
                [] if settings.eval_every else equal_looks(settings.budget, settings.batch_size)
            )
            cell = cells[name] = Cell(name, str(arm), settings, evaluations=counts)
            steps = cell.looks.last_step
            _check_sizes(cell, steps, hardware)
            read |= check_point_names(workload, settings, files, steps, asked)
    if unused := [name for name in asked if name not in read]:
        raise unread(workload, unused[0], [cell.settings for cell in cells.values()], files)
    shuffled = all(cell.echo.policy is not POLICIES["spaced"] for cell in cells.values())
    echoes = any(not cell.echo.is_baseline for cell in cells.values())
    if config.settings.spaced and echoes and shuffled:
        raise InputError(
            "spaced is true, but no arm can be spaced. Use a fixed factor, and for the batch arm "
            "a batch_buffer_size of at least that factor."
        )
    return list(cells.values())


def _check_grid(config: Config) -> None:
    extent = config.extent
    if (count := len(extent.arms) * math.prod(map(len, extent.grid.values()))) > MAX_CELLS:
        raise InputError(f"The grid makes {count:,} cells, over the limit of {MAX_CELLS:,}.")
    for key in (key for override in extent.overrides for key in override["when"]):
        if key not in extent.grid:
            raise InputError(f"An override depends on {key}, which the grid does not vary.")


def _layered(workload: Workload, config: Config, studied: Values) -> Settings:
    """The workload's defaults, then its variant's, then all that the user asked for."""
    asked = {**{key: config.shared[key] for key in config.given if key in config.shared}, **studied}
    for override in config.extent.overrides:
        if all(studied[key] == value for key, value in override["when"].items()):
            asked |= override["set"]
    variant = Settings.from_dict({**config.shared, **asked}).variant
    asked = {**config.variants[variant], **asked}
    settings, files = Settings.from_dict({**config.shared, **asked}), config.files
    # A hyperparameter that is None has not been set.
    kept = {*workload.options(), *studied}
    named = {key: x for key, x in settings.named.items() if key in kept or x is not None}
    name, schedule, space = settings.optimizer, settings.schedule, settings.space
    own_schedule, own_space = settings.key("schedule") in asked, settings.key("space") in asked
    if not own_schedule:
        schedule = algorithms.default_schedule(workload, name, files)
    if not own_space and (space is None or not algorithms.is_workloads_own(workload, name)):
        space = algorithms.default_space(workload, name, schedule, files)
    elif not own_schedule:
        schedule = algorithms.fitting_schedule(schedule, space)
    if submission := algorithms.submission(settings, files):
        schedule = submission.schedule
    return replace(settings, schedule=schedule, space=space, named=named)


def _completed(workload: Workload, given: Settings, config: Config, hardware: Hardware) -> Settings:
    """Works out the values that were left open."""
    precision, batch_size = given.precision, given.batch_size
    if precision == "auto":
        precision = hardware.precision if workload.takes_dtype else "float32"
    if precision != "float32" and not workload.takes_dtype:
        raise InputError(
            "precision is bfloat16, but the workload's `model` has no `dtype` parameter."
        )
    if given.placement == "one_device" and hardware.hosts > 1:
        raise InputError(
            f"placement is one_device, which needs a single host, and there are {hardware.hosts}. "
            "Run several workers with one host each, or start a study with all_devices."
        )
    # A hyperparameter with a value of its own is not tuned, and nor is a studied setting.
    fixed = {key: 0 for key in given.named if key not in workload.options()}
    held = {*config.extent.grid, *config.variants[given.variant]}
    pinned = {x for x in extremes(given.space) if hparams.own_name(x, fixed) or x in held}
    if algorithms.submission(given, config.files):
        pinned &= fixed.keys() | algorithms.tuned(given, config.files).keys()
    at_once = min(batch_size, given.microbatch_size or batch_size)
    return replace(
        given,
        shards=given.shards or hardware.hosts,
        eval_batch_size=given.eval_batch_size or at_once,
        precision=precision,
        drop_behind=given.drop_behind and given.objective == "fresh_examples" and not given.halving,
        space=without(given.space, pinned),
    )


def _for_arm(arm: Arm, settings: Settings, hardware: Hardware) -> Settings:
    """Resets what the arm does not read, so that a grid over it makes no equal cells."""
    batches = settings.batch_buffer_size if arm.where.whole_batches else 1
    shuffles_copies = arm.policy is SHUFFLE and (batches > 1 or arm.where.single_examples)
    memory = (settings.memory or DEFAULT_MEMORY) if arm.cached or arm.sized_by == "memory" else None
    settings = replace(settings, batch_buffer_size=batches, memory=memory)
    timed = arm.pace.follows_timing
    spaced = settings.spaced and shuffles_copies and not timed
    settings = replace(settings, spaced=spaced, max_factor=settings.max_factor if timed else None)
    settings = replace(settings, guard=settings.guard and timed and forgets_oldest(arm.policy))
    if not (timed or needs_losses(arm.policy)):
        return settings
    if settings.shards % hardware.hosts:
        raise InputError(
            f"Under {arm} each host follows its own {'reading' if timed else 'losses'}, so the "
            f"{settings.shards} data shard(s) must divide among the {hardware.hosts} hosts. "
            f"Start a study with shards={hardware.hosts}."
        )
    # Fused steps would have their repeats decided long before they are due.
    return replace(settings, steps_per_call=1)


def _check_submission(arm: Arm, settings: Settings, hardware: Hardware) -> None:
    name = f"The submission {settings.optimizer}"
    if arm.pace.follows_timing:
        raise InputError(
            f"{name} needs its number of steps in advance, and {arm} has none. Give a fixed factor."
        )
    if settings.freeze:
        raise InputError(f"{name} updates all weights itself. Leave out `freeze`.")
    if hardware.hosts > 1 or settings.placement == "one_device":
        raise InputError(
            f"{name} maps its steps over all devices of one host. Run workers with one host each, "
            "and leave `placement` out."
        )


def _check_sizes(cell: Cell, steps: int, hardware: Hardware) -> None:
    settings, arm = cell.settings, cell.echo
    batch_size, budget, stop_at = settings.batch_size, settings.budget, settings.stop_at
    for parts, what in ((hardware.devices, "devices"), (settings.shards, "data shards")):
        if batch_size % parts:
            raise InputError(
                f"batch_size {batch_size} does not divide among {parts} {what}. "
                f"Use a multiple of {parts}, such as {-(-batch_size // parts) * parts}."
            )
    if budget < batch_size:
        raise InputError(f"budget {budget} is less than one batch of {batch_size}. Raise it.")
    if settings.eval_every and steps // settings.eval_every > MAX_EVALUATIONS:
        raise InputError(
            f"A trial of {cell.arm} would be evaluated over the limit of {MAX_EVALUATIONS:,} "
            "times. Raise eval_every, or lower the budget or the echo factor."
        )
    if arm.where.whole_batches:
        check_size(arm.policy, arm.pace, "batch_buffer_size", settings.batch_buffer_size, 1)
    else:
        check_size(arm.policy, arm.pace, "buffer_size", settings.buffer_size, batch_size)
    sign, target = 1 if settings.goal == "max" else -1, settings.target
    if stop_at is not None and target is not None and sign * stop_at < sign * target:
        raise InputError(
            f"stop_at {stop_at:g} is easier than the target {target:g}, so no trial "
            "would go on to the target. Make it harder, or leave it out."
        )


def _folder_name(arm: Arm, studied: Values) -> str:
    name = "_".join([str(arm).replace(":", "-"), *(f"{k}-{v}" for k, v in studied.items())])
    name = re.sub(r"-(True|False)\b", lambda flag: flag[0].lower(), name)
    safe = re.sub(r"[^a-z0-9_.+-]", "_", name.lower())[:100]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
