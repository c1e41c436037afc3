"""A study's config: the workload's defaults, a study file's values, then the command line's."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from echo_bench import catalog, values
from echo_bench.config import algorithms, hparams
from echo_bench.config.space import load_space, without
from echo_bench.echoing.arm import Arm
from echo_bench.errors import InputError, unknown
from echo_bench.training.schedules import SCHEDULES
from echo_bench.values import Kind, choice, optional, whole
from echo_bench.workload import Workload, workload_of

# Each entry is a kind and a default. A field of the workload with the same name is the default.
# What a study covers. It may grow.
EXTENT: dict[str, tuple[Kind, Any]] = {
    "arms": (
        values.listed(lambda name, arm: str(Arm.parse(str(arm)))),
        ["none", "batch:2", "after_augment:2", "before_augment:2"],
    ),
    "trials": (whole(1, 10_000), 16),
    "searches": (whole(1, 1_000), 5),
    "grid": (values.structured, {}),
    "overrides": (values.structured, []),
    "confirm": (whole(0, 1_000), 0),
    "confirm_full": (values.flag, False),
}
# How a study is run. No winner depends on these.
EXECUTION: dict[str, tuple[Kind, Any]] = {
    "data": (optional(values.text), None),
    "cache": (optional(values.text), None),
    "buffer_on_device": (values.flag, False),
    "pilot": (values.flag, False),
    "prune": (values.flag, True),
    "cohort_size": (optional(whole(1)), None),
    "checkpoint_seconds": (whole(0), 600),
    "keep_weights": (values.flag, False),
    "workers": (whole(0, 1_024), min(os.cpu_count() or 1, 32)),
}
# What decides a trial, together with the workload's options and the fixed hyperparameters.
CELL: dict[str, tuple[Kind, Any]] = {
    "seed": (whole(0), 0),
    "variant": (values.text, "base"),
    "objective": (choice(("fresh_examples", "best_metric")), "fresh_examples"),
    "metric": (values.text, None),
    "goal": (choice(("max", "min")), None),
    "target": (values.number, None),
    "stop_at": (optional(values.number), None),
    "budget": (whole(1, 10**12), None),
    "batch_size": (whole(1), None),
    "buffer_size": (whole(1), None),
    "batch_buffer_size": (whole(1), 1),
    "spaced": (values.flag, False),
    "max_factor": (whole(1, 1_000), 8),
    "shards": (optional(whole(1)), None),
    "eval_every": (optional(whole(1)), None),
    "eval_batch_size": (optional(whole(1)), None),
    "microbatch_size": (optional(whole(1)), None),
    "steps_per_call": (whole(1, 1_000), None),
    "precision": (choice(("auto", "float32", "bfloat16")), "auto"),
    "optimizer": (algorithms.spelt, None),
    "schedule": (choice(SCHEDULES), None),
    "space": (lambda name, space: load_space(space), None),
}
# What resolving a config notes in it: the keys that are no mere defaults, the settings of each
# of the workload's variants, and where the user's own optimizers are.
NOTED = ("given", "variants", "optimizer_files")
_SAME_IN_ALL_CELLS = ("objective", "metric", "goal")
_EARLY = ("optimizer", "grid.optimizer", "grid")


@dataclass(frozen=True)
class Request:
    """A workload and a study's checked config."""

    workload: Workload
    path: Path
    config: dict[str, Any]

    @property
    def name(self) -> str:
        return self.path.stem


def resolve(name: str, *changes: Mapping[str, Any]) -> Request:
    """Loads a workload or a study by name or path, and applies `changes` to its config in turn."""
    path = catalog.find(name, catalog.WORKLOADS, catalog.STUDIES)
    module = catalog.load_module(path)
    study_path, study = path, {}
    if hasattr(module, "get_config") and not hasattr(module, "workload"):
        study = _read_study(module, path)
        beside = path.parent / str(study["workload"])
        wanted = str(study.pop("workload"))
        path = catalog.find(str(beside) if beside.is_file() else wanted, catalog.WORKLOADS)
        module = catalog.load_module(path)
    workload = workload_of(module, path)
    editor = _Editor(workload, path)
    editor.apply_file(study, study_path)
    for change in changes:
        editor.apply(change)
    return Request(workload, path, editor.finish() | {"given": sorted(set(study).union(*changes))})


def _read_study(module: Any, path: Path) -> dict[str, Any]:
    try:
        config = module.get_config()
    except Exception as error:
        raise catalog.blame(error, path, "`get_config`") from error
    if not isinstance(config, ConfigDict | Mapping) or "workload" not in config:
        raise InputError(f"{path}: `get_config` must return a ConfigDict that sets `workload`.")
    return ConfigDict(config).to_dict()


class _Editor:
    """A locked ConfigDict that converts and checks each value as it is set."""

    def __init__(self, workload: Workload, path: Path) -> None:
        fields = {**EXTENT, **EXECUTION, **CELL}
        names = hparams.training_names() | set(workload.task.hparams) | set(workload.hparams)
        fields |= dict.fromkeys(sorted(names - set(fields)), (optional(hparams.check), None))
        for key, default in workload.options().items():
            if key in fields:
                raise InputError(f"{path}: the option {key!r} has a setting's name. Rename it.")
            fields[key] = (
                values.like(default),
                list(default) if type(default) is tuple else default,
            )
        self._kinds = {key: kind for key, (kind, _) in fields.items()}
        defaults = {key: default for key, (_, default) in fields.items()}
        if workload.augment is None and workload.host_augment is None:
            defaults["arms"] = ["none", "batch:2", "before_augment:2"]
        self._config = ConfigDict(defaults, type_safe=False, convert_dict=False).lock()
        self._folder: Path | None = None
        self._variants: dict[str, dict[str, Any]] = {"base": {}}
        self._files: dict[str, str] = {}
        own = [field.name for field in dataclasses.fields(workload) if field.name in CELL]
        stated = {key: getattr(workload, key) for key in own}
        unset = [key for key in ("space", "schedule") if stated[key] is None]
        with self._reading(path):
            self.apply({key: x for key, x in stated.items() if key not in unset}, pin=False)
        with self._reading(path, "in `hparams`, "):
            for key, value in workload.hparams.items():
                optional(hparams.check)(key, value)
        with self._reading(path, "in `variants`, "):
            for name, settings in workload.variants.items():
                self._variants[name] = {key: self._varied(key, x) for key, x in settings.items()}

    def apply_file(self, changes: Mapping[str, Any], path: Path) -> None:
        with self._reading(path):
            self.apply(changes)

    @contextmanager
    def _reading(self, path: Path, part: str = "") -> Iterator[None]:
        self._folder = path.parent
        try:
            yield
        except InputError as error:
            raise InputError(f"{path}: {part}{error}") from error
        self._folder = None

    def apply(self, changes: Mapping[str, Any], *, pin: bool = True) -> None:
        grid = dict(self._config.grid)
        # An optimizer's file brings the names of its hyperparameters, so it is read first.
        for key, value in sorted(changes.items(), key=lambda item: item[0] not in _EARLY):
            if key.startswith("grid."):
                grid |= self._grid({key.removeprefix("grid."): value})
            elif key == "grid":
                grid = self._grid(values.structured(key, value))
            elif key == "overrides":
                self._config.overrides = self._overrides(values.structured(key, value))
            else:
                self._config[key] = self._convert(key, value)
                if key in grid and f"grid.{key}" not in changes and "grid" not in changes:
                    grid[key] = [self._config[key]]
        self._config.grid = grid
        # A value goes before what an earlier source said in an override, and before the space.
        if "overrides" not in changes:
            self._config.overrides = [
                each | {"set": {key: x for key, x in each["set"].items() if key not in changes}}
                for each in self._config.overrides
            ]
        if pin and self._config.space is not None:
            self._config.space = without(self._config.space, set(changes))

    def finish(self) -> dict[str, Any]:
        config = {key: self._config[key] for key in self._kinds}
        config["arms"] = list(dict.fromkeys(config["arms"]))
        for override in config["overrides"]:
            for key in override["when"]:
                if key not in config["grid"]:
                    raise InputError(f"An override depends on {key}, which the grid does not vary.")
        return config | {"variants": self._variants, "optimizer_files": self._files}

    def _convert(self, key: str, value: Any) -> Any:
        if key not in self._config:
            raise unknown("setting", key, self._kinds)
        if key == "space":
            return load_space(value, self._folder)
        converted = self._kinds[key](key, value)
        if key == "variant" and converted not in self._variants:
            raise unknown("variant", value, self._variants)
        if key == "optimizer":
            self._add_optimizer(converted, algorithms.locate(value, self._folder))
        return converted

    def _add_optimizer(self, name: str, file: algorithms.Files) -> None:
        if file and self._files.setdefault(name, file[name]) != file[name]:
            raise InputError(f"{file[name]} and {self._files[name]} have one name. Rename one.")
        with self._config.unlocked():
            for key in set(algorithms.find(name, self._files).hparams) - set(self._kinds):
                self._kinds[key], self._config[key] = optional(hparams.check), None

    def _varied(self, key: str, value: Any) -> Any:
        if key in (*EXTENT, *EXECUTION, *_SAME_IN_ALL_CELLS):
            raise InputError(f"{key} cannot differ between cells. Set it for the whole study.")
        return self._convert(key, value)

    def _grid(self, grid: Any) -> dict[str, list[Any]]:
        if not isinstance(grid, Mapping):
            raise InputError(f"grid is {grid!r}. It must map settings to lists of values.")
        if "space" in grid:
            raise InputError("The grid cannot vary space. Use an override, or a second study.")
        return {key: distinct(values.listed(self._varied)(key, grid[key])) for key in grid}

    def _overrides(self, overrides: Any) -> list[dict[str, Any]]:
        try:
            return [
                {
                    part: {key: self._varied(key, value) for key, value in entry[part].items()}
                    for part in ("when", "set")
                }
                for entry in overrides
            ]
        except (TypeError, KeyError, AttributeError) as error:
            raise InputError(
                "overrides must be a list of entries such as "
                '{"when": {"batch_size": 4096}, "set": {"budget": 5e7}}.'
            ) from error


def distinct(items: list[Any]) -> list[Any]:
    return [item for index, item in enumerate(items) if item not in items[:index]]
