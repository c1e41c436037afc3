"""Every setting of a study, each declared once.

The class that holds a setting says what it can change. `Settings` decide a trial, `Extent` says how
much of a study there is, and `Execution` changes no winner. A study that was stored before a
setting existed is read with its default, so a new default must mean "as before".

A workload's own options and hyperparameters are a group of their own, and may have any name. The
*key* of a setting, in `--set` and in study.json, is its name, or `echo.NAME` where the workload
uses that name. `echo.NAME` is always understood.
"""

import copy
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, Self

from echo_bench import machine
from echo_bench.credentials import redacted
from echo_bench.echoing.arm import Arm
from echo_bench.values import (
    Kind,
    choice,
    flag,
    listed,
    memory,
    number,
    optional,
    pattern,
    structured,
    text,
    whole,
)

# Checked values by key. Each has the type that its setting or option reads.
Values = Mapping[str, Any]
# A checked search space is plain JSON, with one spelling for everything.
Space = dict[str, dict[str, Any]] | list[dict[str, Any]]
# As a default: the field of the `Workload` that has the setting's name.
WORKLOADS = MISSING
DEFAULT_MEMORY = "8GB"
# The built-in metrics that lie between 0 and 1.
SHARES = {
    "accuracy",
    "mean_average_precision",
    "ssim",
    "map",
    "ap50",
    "ap75",
    "ar1",
    "ar10",
    "ar100",
}
SHARES |= {f"{kind}_{size}" for kind in ("ap", "ar") for size in ("small", "medium", "large")}
_ERRORS = ("cross_entropy", "mean_squared_error", "mean_absolute_error", "wer", "ctc_loss")
# The way in which each built-in metric improves.
GOALS = dict.fromkeys((*SHARES, "bleu"), "max") | dict.fromkeys(_ERRORS, "min")


class Declared(NamedTuple):
    """What is known of a setting beside its name and type.

    Attributes:
        read: Turns text, or a file's value, into the checked value. It holds the limits.
        of_echo: It says how an arm echoes, so cells that differ in it alone share a baseline.
        of_study: It must be the same in all cells.
        compiled: Each value needs its own compiled step.
    """

    read: Kind
    default: object
    help: str
    of_echo: bool = False
    of_study: bool = False
    compiled: bool = False


def setting(read: Kind, default: object, help: str, **traits: bool) -> Any:  # noqa: A002
    metadata = {Declared: Declared(read, default, help, **traits)}
    if default is WORKLOADS:
        return field(metadata=metadata)
    return field(default_factory=lambda: copy.copy(default), metadata=metadata)


def ours(name: str) -> str:
    """The key that means our setting, whatever names the workload uses."""
    return f"echo.{name}"


def key_of(name: str, own: Container[str]) -> str:
    """The key of our setting, beside a workload that uses the names in `own`."""
    return ours(name) if name in own else name


@dataclass(frozen=True)
class _Group:
    @classmethod
    def declared(cls) -> dict[str, Declared]:
        return {each.name: each.metadata[Declared] for each in fields(cls) if each.metadata}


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
    grid: Mapping[str, list[object]] = setting(
        structured, {}, "Settings to study, with their values."
    )
    overrides: Sequence[Mapping[str, Values]] = setting(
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
        optional(text), None, "A local folder that holds `memory` instead of RAM."
    )
    pilot: bool = setting(flag, False, "First check that the baseline reaches the target.")
    prune: bool = setting(flag, True, "Stop trials that cannot win.")
    cohort_size: int | None = setting(optional(whole(1)), None, "Trials on one input stream.")
    checkpoint_seconds: int = setting(whole(0), 600, "Time between checkpoints.")
    keep_weights: bool = setting(flag, False, "Keep the weights of each search's winner.")
    tensorboard: str | None = setting(
        optional(text), None, "A local folder that gets each evaluation."
    )
    wandb: str | None = setting(optional(text), None, "A W&B project that gets each evaluation.")
    workers: int = setting(whole(0, 1_024), machine.threads(), "Threads that read and decode.")


@dataclass(frozen=True, kw_only=True)
class Settings(_Group):
    """All that decides a cell's trials beside its arm. Any of these can change a winner.

    Where a default is None or "auto" and the type is not, config/cells.py works out the value.

    Attributes:
        named: The workload's own options, and the hyperparameters that are held fixed.
        shadowed: The settings whose names the workload uses.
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
    drop_behind: bool = setting(
        flag, True, "Stop trials that are far behind, and looks that cannot meet the target."
    )
    halving: bool = setting(flag, False, "Stop the worse half of the trials, three times.")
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
    )
    # A size becomes a number of examples once the data is loaded.
    memory: int | str | None = setting(
        optional(memory),
        None,
        f"What cache, fair or your own policy keeps: a size ({DEFAULT_MEMORY}), or examples.",
        of_echo=True,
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
    )
    weights: str | None = setting(
        optional(text), WORKLOADS, "Pretrained weights: a hub name or a path.", compiled=True
    )
    freeze: str | None = setting(
        optional(pattern),
        WORKLOADS,
        "A pattern in the names of what must not train.",
        compiled=True,
    )
    # These three may name files, so config/request.py finishes reading them.
    optimizer: str = setting(text, WORKLOADS, "A built-in optimizer, or a file.", compiled=True)
    schedule: str = setting(text, WORKLOADS, "A built-in schedule, or a file.", compiled=True)
    space: Space = setting(structured, WORKLOADS, "The search space: a name, a file or JSON.")
    named: Values = field(default_factory=dict)
    shadowed: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, values: Values) -> Self:
        own = dict(values)
        shadowed = tuple(name for name in CELL_SETTINGS if ours(name) in values)
        return cls(**_taken(own, CELL_SETTINGS), named=own, shadowed=shadowed)

    def as_dict(self) -> Values:
        return {**{self.key(name): getattr(self, name) for name in CELL_SETTINGS}, **self.named}

    def key(self, name: str) -> str:
        return key_of(name, self.shadowed)

    def value(self, key: str) -> Any:
        """For the settings that a user names, such as those of a grid."""
        return self.as_dict()[key]

    @property
    def echo_keys(self) -> list[str]:
        """The keys of the settings that say how an arm echoes."""
        return [self.key(name) for name, each in CELL_SETTINGS.items() if each.of_echo]

    @property
    def stop_value(self) -> float | None:
        """The value at which trials stop: the target, or a harder one."""
        return self.target if self.stop_at is None else self.stop_at


CELL_SETTINGS = Settings.declared()
ALL_SETTINGS = Extent.declared() | Execution.declared() | CELL_SETTINGS
OWN_KINDS = ("optimizer", "schedule", "policy")
# What study.json has among the settings.
_NOTED = ("variants", "given", *(f"{kind}_files" for kind in OWN_KINDS))


@dataclass(frozen=True)
class Config:
    """All that a study is asked to be. config/cells.py makes each cell's `Settings` of it.

    Attributes:
        shared: The values that every cell starts from: the `Settings`, and the workload's own.
        variants: The values of each of the workload's variants.
        files: The paths of the user's own optimizers, schedules and policies, by kind and name.
        given: The keys that the user gave a value.
    """

    extent: Extent
    execution: Execution = field(default_factory=Execution)
    shared: Values = field(default_factory=dict)
    variants: Mapping[str, Values] = field(default_factory=dict)
    files: Mapping[str, Mapping[str, str]] = field(
        default_factory=lambda: {kind: {} for kind in OWN_KINDS}
    )
    given: Sequence[str] = ()

    @property
    def settings(self) -> Settings:
        return Settings.from_dict(self.shared)

    @property
    def own_names(self) -> list[str]:
        """The workload's options and hyperparameters."""
        keys = {ours(x) if ours(x) in self.shared else x for x in CELL_SETTINGS}
        return [key for key in self.shared if key not in keys]

    def was_given(self, name: str) -> bool:
        return key_of(name, self.own_names) in self.given

    def changed(self, **settings: object) -> Self:
        shared = {key_of(name, self.own_names): x for name, x in settings.items()}
        return replace(self, shared={**self.shared, **shared})

    @classmethod
    def from_dict(cls, values: Values) -> Self:
        shared = dict(values)
        extent, execution = _taken(shared, Extent.declared()), _taken(shared, Execution.declared())
        noted = _taken(shared, _NOTED)
        files = {kind: noted.pop(f"{kind}_files", {}) for kind in OWN_KINDS}
        return cls(Extent(**extent), Execution(**execution), shared, files=files, **noted)

    def as_dict(self) -> Values:
        """As it is stored, with no credential in a URL."""
        run = {k: redacted(x) if isinstance(x, str) else x for k, x in vars(self.execution).items()}
        noted = {"variants": self.variants, "given": self.given}
        files = {f"{kind}_files": x for kind, x in self.files.items()}
        values, own = asdict(self.extent) | run | noted | files, self.own_names
        return {**{key_of(name, own): x for name, x in values.items()}, **self.shared}


def _taken(values: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Takes our settings of these names out of `values`."""
    keys = {name: ours(name) if ours(name) in values else name for name in names}
    return {name: values.pop(key) for name, key in keys.items() if key in values}
