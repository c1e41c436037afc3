"""Every setting of a study, each declared once.

The class that holds a setting says what it can change. `Settings` decide a trial, `Extent` says how
much of a study there is, and `Execution` changes no winner. A study that was stored before a
setting existed is read with its default, so a new default must mean "as before".

The fields' names are the keys of `--set` and of study.json. A workload may have had an option of a
new setting's name before the setting came. It keeps that name, and the setting is then `echo.NAME`.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields
from typing import Any, Literal, NamedTuple, Self

from echo_bench import machine
from echo_bench.echoing.arm import Arm
from echo_bench.values import (
    Kind,
    choice,
    flag,
    listed,
    memory,
    number,
    optional,
    structured,
    text,
    whole,
)

# A checked search space is plain JSON, with one spelling for everything.
Space = dict[str, dict[str, Any]] | list[dict[str, Any]]
# As a default: the field of the `Workload` that has the setting's name.
WORKLOADS = MISSING
DEFAULT_MEMORY = "8GB"
# The way in which each built-in metric improves.
GOALS = {"accuracy": "max", "cross_entropy": "min"}
GOALS |= dict.fromkeys(("mean_squared_error", "mean_absolute_error"), "min")
GOALS |= dict.fromkeys(("wer", "ctc_loss"), "min")
GOALS |= dict.fromkeys(("mean_average_precision", "ssim", "bleu"), "max")
GOALS |= dict.fromkeys(("map", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"), "max")
GOALS |= dict.fromkeys(("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"), "max")


class Declared(NamedTuple):
    """What is known of a setting beside its name and type.

    Attributes:
        read: Turns text, or a file's value, into the checked value. It holds the limits.
        of_echo: It says how an arm echoes, so cells that differ in it alone share a baseline.
        of_study: It must be the same in all cells.
        compiled: Each value needs its own compiled step.
        yields_name: It came after the first release, so a workload may use its name.
    """

    read: Kind
    default: Any
    help: str
    of_echo: bool = False
    of_study: bool = False
    compiled: bool = False
    yields_name: bool = False


def setting(read: Kind, default: Any, help: str, **traits: bool) -> Any:  # noqa: A002
    make: Any = MISSING if default is WORKLOADS else lambda: copy.copy(default)
    return field(default_factory=make, metadata={Declared: Declared(read, default, help, **traits)})


def qualified(name: str) -> str:
    """The key of a setting whose name the workload uses."""
    return f"echo.{name}"


class _Group:
    @classmethod
    def declared(cls: Any) -> dict[str, Declared]:
        return {each.name: each.metadata[Declared] for each in fields(cls) if each.metadata}

    @classmethod
    def pick(cls, values: Mapping[str, Any], **more: Any) -> Self:
        """This group's part of checked `values`. What they lack takes its default."""
        return cls(**{name: values[name] for name in cls.declared() if name in values}, **more)


@dataclass(frozen=True, kw_only=True)
class Extent(_Group):
    """What a study covers. It may grow, and keeps its stored values where they are left out."""

    arms: Sequence[str] = setting(
        listed(lambda name, arm: str(Arm.parse(str(arm)))),
        ["none", "batch:2", "after_augment:2", "before_augment:2"],
        "Where and how much to echo.",
    )
    trials: int = setting(whole(1, 10_000), 16, "Trials in each search.")
    searches: int = setting(whole(1, 1_000), 5, "Searches in each cell.")
    grid: Mapping[str, list[Any]] = setting(structured, {}, "Settings to study, with their values.")
    overrides: Sequence[Mapping[str, Any]] = setting(
        structured, [], "Settings that follow a studied one."
    )
    confirm: int = setting(whole(0, 1_000), 0, "Reruns of each winner, on new seeds.")
    confirm_full: bool = setting(flag, False, "Rerun to the whole budget, then test once.")


@dataclass(frozen=True, kw_only=True)
class Execution(_Group):
    """How a study is run. No winner depends on these, so they may differ from run to run."""

    data: str | None = setting(optional(text), None, "Where the data is.")
    cache: str | None = setting(optional(text), None, "Where remote data is copied.")
    buffer_on_device: bool = setting(flag, False, "Keep the buffer in device memory.")
    spill: str | None = setting(
        optional(text), None, "A local folder that holds `memory` instead of RAM.", yields_name=True
    )
    pilot: bool = setting(flag, False, "First check that the baseline reaches the target.")
    prune: bool = setting(flag, True, "Stop trials that cannot win.")
    cohort_size: int | None = setting(optional(whole(1)), None, "Trials on one input stream.")
    checkpoint_seconds: int = setting(whole(0), 600, "Time between checkpoints.")
    keep_weights: bool = setting(flag, False, "Keep the weights of each search's winner.")
    tensorboard: str | None = setting(
        optional(text), None, "A local folder that gets each evaluation.", yields_name=True
    )
    wandb: str | None = setting(
        optional(text), None, "A W&B project that gets each evaluation.", yields_name=True
    )
    workers: int = setting(whole(0, 1_024), machine.threads(), "Threads that read and decode.")


@dataclass(frozen=True, kw_only=True)
class Settings(_Group):
    """All that decides a cell's trials beside its arm. Any of these can change a winner.

    Where a default is None or "auto" and the type is not, config/cells.py works out the value.

    Attributes:
        named: The workload's own options, and the hyperparameters that are held fixed.
        yielded: The settings whose names the workload uses.
    """

    seed: int = setting(whole(0), 0, "The seed of points, weights, order and augmentation.")
    variant: str = setting(text, "base", "One of the workload's variants.")
    objective: Literal["fresh_examples", "best_metric"] = setting(
        choice(("fresh_examples", "best_metric")), "fresh_examples", "What wins.", of_study=True
    )
    metric: str = setting(text, WORKLOADS, "The validation metric.", of_study=True)
    goal: Literal["max", "min"] = setting(
        choice(("max", "min")), WORKLOADS, "Which way the metric improves.", of_study=True
    )
    target: float | None = setting(optional(number), WORKLOADS, "The value of the metric to reach.")
    stop_at: float | None = setting(optional(number), None, "A harder value to stop trials at.")
    budget: int = setting(whole(1, 10**12), WORKLOADS, "Fresh examples for each trial.")
    halving: bool = setting(
        flag, False, "Stop the trials that are behind early on.", yields_name=True
    )
    batch_size: int = setting(whole(1), WORKLOADS, "Examples in a step.", compiled=True)
    buffer_size: int = setting(whole(1), WORKLOADS, "Examples in the shuffle buffer.")
    batch_buffer_size: int = setting(
        whole(1), 1, "Echoed batches that the batch arm shuffles.", of_echo=True
    )
    spaced: bool = setting(
        flag, False, "Use the spaced policy in every arm that can.", of_echo=True
    )
    max_factor: int | None = setting(
        whole(1, 1_000), 8, "The most uses of a read under auto.", of_echo=True
    )
    guard: bool = setting(
        flag,
        True,
        "Under fair:auto, wait for fresh data while repeats are being memorised.",
        of_echo=True,
        yields_name=True,
    )
    # A size becomes a number of examples once the data is loaded.
    memory: int | str | None = setting(
        optional(memory),
        None,
        f"What cache, fair or your own policy keeps: a size ({DEFAULT_MEMORY}), or examples.",
        of_echo=True,
        yields_name=True,
    )
    shards: int = setting(optional(whole(1)), None, "Data shards; by default one a host.")
    eval_every: int | None = setting(
        optional(whole(1)), WORKLOADS, "Evaluate every so many steps, which favours echoing."
    )
    eval_batch_size: int = setting(
        optional(whole(1)), WORKLOADS, "Examples evaluated at once.", compiled=True
    )
    microbatch_size: int | None = setting(
        optional(whole(1)), WORKLOADS, "The most examples on a device at once.", compiled=True
    )
    steps_per_call: int = setting(
        whole(1, 1_000), WORKLOADS, "Steps fused into one compiled call.", compiled=True
    )
    precision: str = setting(
        choice(("auto", "float32", "bfloat16")), "auto", "The type to compute in.", compiled=True
    )
    placement: str = setting(
        choice(("auto", "all_devices", "one_device")),
        "auto",
        "Whether a trial runs on all devices, or each on one.",
        compiled=True,
        of_study=True,
        yields_name=True,
    )
    # These three may name files, so config/request.py finishes reading them.
    optimizer: str = setting(text, WORKLOADS, "A built-in optimizer, or a file.", compiled=True)
    schedule: str = setting(text, WORKLOADS, "A built-in schedule, or a file.", compiled=True)
    space: Space = setting(structured, WORKLOADS, "The search space: a name, a file or JSON.")
    named: Mapping[str, Any] = field(default_factory=dict)
    yielded: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Settings":
        yielded = tuple(name for name in CELL_SETTINGS if qualified(name) in values)
        names = {key: name for name, key in _keys(yielded).items()}
        own = {names[key]: x for key, x in values.items() if key in names}
        return cls(
            **own, named={k: x for k, x in values.items() if k not in names}, yielded=yielded
        )

    def as_dict(self) -> dict[str, Any]:
        own = {key: getattr(self, name) for name, key in _keys(self.yielded).items()}
        return own | dict(self.named)

    def value(self, key: str) -> Any:
        """For the settings that a user names, such as those of a grid."""
        return self.as_dict()[key]

    @property
    def echo_keys(self) -> list[str]:
        """The keys of the settings that say how an arm echoes."""
        return [key for name, key in _keys(self.yielded).items() if CELL_SETTINGS[name].of_echo]

    @property
    def placement_key(self) -> str:
        return _keys(self.yielded)["placement"]

    @property
    def stop_value(self) -> float | None:
        """The value at which trials stop: the target, or a harder one."""
        return self.target if self.stop_at is None else self.stop_at


CELL_SETTINGS = Settings.declared()
ALL_SETTINGS = Extent.declared() | Execution.declared() | CELL_SETTINGS


def _keys(yielded: Sequence[str]) -> dict[str, str]:
    return {name: qualified(name) if name in yielded else name for name in CELL_SETTINGS}


@dataclass(frozen=True)
class Config:
    """All that a study is asked to be. config/cells.py makes each cell's `Settings` of it.

    Attributes:
        shared: The checked values that every cell starts from, by name.
        variants: The values of each of the workload's variants.
        optimizer_files: The path of each of the user's own optimizers, by name.
        schedule_files: Likewise for schedules.
        policy_files: The path of each of the user's own policies, by its file's name.
        given: The names that the user gave a value.
    """

    extent: Extent
    execution: Execution = field(default_factory=Execution)
    shared: Mapping[str, Any] = field(default_factory=dict)
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    optimizer_files: Mapping[str, str] = field(default_factory=dict)
    policy_files: Mapping[str, str] = field(default_factory=dict)
    given: Sequence[str] = ()
    schedule_files: Mapping[str, str] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, Mapping[str, str]]:
        """The user's own files, by kind and then by name."""
        return {kind: getattr(self, f"{kind}_files") for kind in OWN_KINDS}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Config":
        noted = {name: values[name] for name in _NOTED if name in values}
        keys = {x: qualified(x) if qualified(x) in values else x for x in Execution.declared()}
        execution = Execution.pick(
            {name: values[key] for name, key in keys.items() if key in values}
        )
        others = {*Extent.declared(), *keys.values(), *_NOTED}
        shared = {name: value for name, value in values.items() if name not in others}
        return cls(Extent.pick(values), execution, shared, **noted)

    def as_dict(self) -> dict[str, Any]:
        noted, own = {name: getattr(self, name) for name in _NOTED}, asdict(self.execution)
        execution = {qualified(name) if name in self.shared else name: x for name, x in own.items()}
        return {**asdict(self.extent), **execution, **self.shared, **noted}


OWN_KINDS = ("optimizer", "schedule", "policy")
_NOTED = ("variants", "optimizer_files", "policy_files", "given", "schedule_files")
