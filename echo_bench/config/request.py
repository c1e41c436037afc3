"""A study's config: the workload's defaults, a study file's values, then the command line's."""

import json
import logging
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ml_collections import ConfigDict

from echo_bench import catalog, credentials, user_code, values
from echo_bench.config import algorithms, fingerprints, hparams, own, policies
from echo_bench.config.space import load_space, without
from echo_bench.errors import InputError, unknown
from echo_bench.settings import (
    ALL_SETTINGS,
    CELL_SETTINGS,
    GOALS,
    OWN_KINDS,
    WORKLOADS,
    Config,
    Values,
    key_of,
    ours,
)
from echo_bench.training.additions import ADDITIONS
from echo_bench.training.submissions.file import Submission
from echo_bench.workload import CHECKS_OPTIONS, Workload

# What a command line or a study file sets, by key. `grid.KEY` names the values of one setting.
Changes = Mapping[str, Any]
# A built-in name, the path of a file, or the workload itself.
Source = str | Workload
T = TypeVar("T")
_HYPERPARAMETER = values.optional(hparams.check)
_AS_WRITTEN = values.optional(lambda name, value: values.literal(value))
_FIELDS = [name for name, each in ALL_SETTINGS.items() if each.default is WORKLOADS]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """A workload, the path of its file, and a study's checked config.

    Attributes:
        path: For a workload that is given as an object, its name.
        knows_goal: Whether the metric's goal is built in or was stated.
    """

    workload: Workload
    path: Path
    config: Config
    from_study_file: bool = False
    is_object: bool = False
    knows_goal: bool = True

    @property
    def name(self) -> str:
        return str(self.path) if self.is_object else self.path.stem

    def fingerprints(self) -> dict[str, str]:
        """The hashes of the workload's code. Its other fields are settings."""
        if not self.is_object:
            return {
                "workload": fingerprints.of_source(self.path),
                "workload_without_target": fingerprints.of_source(self.path, targets=False),
            }
        x, task = self.workload, self.workload.task
        code: list[object] = [x.data, x.model, x.augment, x.host_augment]
        code += [task.loss, task.measure, task.summarize, task.inputs]
        # Only where they are given, so that a new field changes no stored hash.
        code += filter(None, [x.batch_augment, task.predict, x.buckets and dict(x.buckets)])
        code += filter(None, [x.eval_transform])
        return {"workload": fingerprints.of_object([code, dict(x.hparams), dict(task.hparams)])}

    def with_files_of(self, stored: Config) -> "Request":
        """The same request, which also knows where a stored study's own files were."""
        files = {kind: {**stored.files[kind], **x} for kind, x in self.config.files.items()}
        return replace(self, config=replace(self.config, files=files))


def resolve(name: Source, *changes: Changes) -> Request:
    """Loads a workload or a study by name or path, and applies `changes` to its config in turn."""
    algorithms.forget_files()
    if isinstance(name, Workload):
        path = study_path = Path(name.name)
        workload, study = name, dict[str, object]()
    else:
        study_path = catalog.find(name, catalog.WORKLOADS, catalog.STUDIES)
        workload, path, study = _load(study_path)
    reader = _Reader(workload, path)
    with reader.reading(study_path):
        reader.apply(study)
    for change in changes:
        reader.apply(change, alone=True)
    config, is_object = reader.finish(), workload is name
    metric = config.settings.metric
    stated = workload.states_goal and metric == workload.metric
    knows_goal = stated or metric in GOALS or config.was_given("goal")
    if metric != workload.metric and not config.was_given("goal"):
        config = config.changed(goal=GOALS.get(metric, "max"))
    workload = replace(workload, secrets=reader.secrets)
    return Request(workload, path, config, study_path != path, is_object, knows_goal)


def _load(path: Path) -> tuple[Workload, Path, dict[str, object]]:
    """A workload and its path. If `path` is a study's file, also what that sets."""
    module, study = user_code.load_module(path), {}
    if hasattr(module, "get_config") and not hasattr(module, "workload"):
        study = _read_study(module, path)
        beside = path.parent / str(study["workload"])
        wanted = str(study.pop("workload"))
        path = catalog.find(str(beside) if beside.is_file() else wanted, catalog.WORKLOADS)
        module = user_code.load_module(path)
    if not isinstance(workload := getattr(module, "workload", None), Workload):
        raise InputError(f"{path} defines no workload. Add `workload = echo_bench.Workload(...)`.")
    return workload, path, study


def _read_study(module: ModuleType, path: Path) -> dict[str, object]:
    try:
        config = module.get_config()
    except Exception as error:
        raise user_code.blame(error, path, "`get_config`") from error
    if not isinstance(config, ConfigDict | Mapping) or "workload" not in config:
        raise InputError(f"{path}: `get_config` must return a ConfigDict that sets `workload`.")
    return ConfigDict(config).to_dict()


class _Reader:
    """Holds a value for every key that can be set, and converts and checks each new one.

    An optimizer's file can bring names at any time. So until the end, ours are all `echo.NAME`.
    """

    def __init__(self, workload: Workload, path: Path) -> None:
        self._kinds = {ours(name): each.read for name, each in ALL_SETTINGS.items()}
        self._kinds |= {ours(kind): read for kind, read in algorithms.KINDS.items()}
        self._values: dict[str, Any] = {ours(name): x.default for name, x in ALL_SETTINGS.items()}
        self._values |= dict.fromkeys(map(ours, _FIELDS))
        self._given: set[str] = set()
        self._folder: Path | None = None
        self._variants: dict[str, Values] = {"base": {}}
        self._files: dict[str, dict[str, str]] = {kind: {} for kind in OWN_KINDS}
        self.secrets: dict[str, object] = {}
        self._add_hparams([*hparams.training_names(), *workload.task.hparams, *workload.hparams])
        for name, default in workload.options().items():
            self._add_option(name, default, path)
        if workload.augment is None and workload.host_augment is None:
            self._values[ours("arms")] = ["none", "batch:2", "before_augment:2"]
        with self.reading(path):
            for name in _FIELDS:
                if (x := getattr(workload, name)) is not None or name not in ("space", "schedule"):
                    self._values[ours(name)] = self._convert(ours(name), x)
        with self.reading(path, "in `hparams`, "):
            for name, value in workload.hparams.items():
                _HYPERPARAMETER(name, value)
        with self.reading(path, "in `variants`, "):
            for name, settings in workload.variants.items():
                # The workload's own target would not suit it.
                self._variants[name] = self._varied({ours("target"): None, **settings})

    @contextmanager
    def reading(self, path: Path, part: str = "") -> Iterator[None]:
        """Values come from this file: its errors name it, and its paths start beside it."""
        self._folder = path.parent
        try:
            yield
        except InputError as error:
            raise InputError(f"{path}: {part}{error}") from error
        self._folder = None

    def apply(self, changes: Changes, *, alone: bool = False) -> None:
        """With `alone`, they may not give one key both a value and a grid."""
        now, changed, varied = self._values, set[str](), dict[str, list[object]]()
        grid, overrides = ours("grid"), ours("overrides")
        # An optimizer or a schedule brings the names of its hyperparameters, so it is read first.
        early = (*algorithms.KINDS, "grid")
        for written in sorted(changes, key=lambda x: x.rpartition(".")[2] not in early):
            value = changes[written]
            if written.startswith("grid."):
                varied |= self._grid({written.removeprefix("grid."): value})
                self._given.add(written)
                continue
            changed.add(key := self._key(written))
            if key == grid:
                now[grid] = {}
                varied |= self._grid(values.structured("grid", value))
            elif key == overrides:
                now[key] = self._overrides(values.structured("overrides", value))
            else:
                self._set(key, self._convert(key, value))
            if key == written and key in ALL_SETTINGS and alone:
                _log.info("%s is the workload's own here. The setting is %s.", key, ours(key))
        if alone and (both := sorted(changed & varied.keys())):
            raise InputError(
                f"{_name(both[0])} is set to {json.dumps(now[both[0]])}, and the grid varies it "
                "too. Leave out the single value, or add it to the grid."
            )
        now[grid] = {key: [now[key]] if key in changed else x for key, x in now[grid].items()}
        now[grid] |= varied
        # A value goes before what an earlier source said in an override, and before the space.
        if overrides not in changed:
            now[overrides] = overrides_without(now[overrides], changed)
        if (space := now[ours("space")]) is not None:
            # In a submission's space, `optimizer` is a word of its own.
            chosen = algorithms.optimizer(now[ours("optimizer")], self._files)
            theirs = algorithms.KINDS if isinstance(chosen, Submission) else ()
            now[ours("space")] = without(space, set(map(_name, changed)).difference(theirs))
        self._given |= changed & now.keys()

    def finish(self) -> Config:
        """The config, in which our keys are plain wherever the workload leaves them free."""

        def spelt(key: str) -> str:
            return key if key == _name(key) else key_of(_name(key), self._values)

        def respelt(entries: Values) -> Values:
            return {spelt(key): x for key, x in entries.items()}

        now = self._values
        whole = {
            "arms": distinct(now[ours("arms")]),
            "grid": respelt(now[ours("grid")]),
            "overrides": [{k: respelt(x[k]) for k in x} for x in now[ours("overrides")]],
            "variants": {name: respelt(x) for name, x in self._variants.items()},
            "given": sorted(map(spelt, self._given)),
        }
        config = Config.from_dict(respelt(now | {ours(name): x for name, x in whole.items()}))
        return replace(config, files=self._files)

    def _key(self, written: str) -> str:
        """A plain name is the workload's, if it has one of that name."""
        # They come late, so that the user's own files have first call on these names.
        self._add_hparams(ADDITIONS.keys() & {written})
        for key in (written, ours(written)):
            if key in self._kinds:
                return key
        raise unknown("setting", written, {*map(_name, self._kinds), *ADDITIONS})

    def _set(self, key: str, value: object) -> None:
        if self._holds_credential(key, value):
            self.secrets[key] = value
        if key not in self._values:
            if value == credentials.HIDDEN:
                raise InputError(f"{key} is {value}, since no study holds it. Give it again.")
            credentials.remember(str(value or ""))
        else:
            self._values[key] = credentials.redacted(str(value)) if key in self.secrets else value

    def _holds_credential(self, key: str, value: object) -> bool:
        inside = isinstance(value, str) and credentials.redacted(value) != value
        return key not in self._values or (inside and key == _name(key))

    def _convert(self, key: str, value: object) -> object:
        name, policies_files = _name(key), self._files["policy"]
        if key == ours("space"):
            return load_space(value, self._folder)
        if key == ours("arms"):
            noted = values.listed(lambda _, x: policies.noted(x, self._folder, policies_files))
            value = noted(name, value)
        converted = self._kinds[key](name, value)
        if key == ours("variant") and converted not in self._variants:
            raise unknown("variant", value, self._variants)
        if key in map(ours, algorithms.KINDS):
            self._add_algorithm(name, value, self._folder)
        return converted

    def _add_algorithm(self, kind: str, value: object, folder: Path | None) -> None:
        name = algorithms.spelt(kind, value)
        if place := algorithms.locate(kind, value, folder):
            own.add(self._files[kind], name, place)
        found = algorithms.find(kind, name, self._files)
        # A submission's may be words, flags or whole numbers.
        read = _AS_WRITTEN if isinstance(found, Submission) else _HYPERPARAMETER
        self._add_hparams(found.hparams, read)
        if kind == "optimizer" and place:
            self._add_algorithm("schedule", found.schedule, Path(place).parent)

    def _add_hparams(self, names: Iterable[str], read: values.Kind = _HYPERPARAMETER) -> None:
        """One that is called as a field of the workload is, such as `batch_size`, is that field."""
        for name in sorted(set(names).difference(self._kinds, _FIELDS)):
            self._kinds[name], self._values[name] = read, None

    def _add_option(self, name: str, default: object, path: Path) -> None:
        """A credential can be set, but has no value here."""
        if name in self._kinds:
            raise InputError(f"{path}: the option {name!r} has a hyperparameter's name. Rename it.")
        self._kinds[name] = values.like(default)
        if credentials.is_credential(name) and isinstance(default, str | None):
            credentials.remember(default or "")
        else:
            is_public = name in CHECKS_OPTIONS or catalog.is_shipped(path)
            default = list(default) if isinstance(default, tuple) else default
            self._values[name] = default if is_public else credentials.concealed(default)

    def _varied(self, changes: Changes) -> Values:
        """Values for some of the cells."""
        converted = {}
        for written, value in changes.items():
            name = _name(key := self._key(written))
            if key != name and (name not in CELL_SETTINGS or CELL_SETTINGS[name].of_study):
                raise InputError(f"{name} cannot differ between cells. Set it for the whole study.")
            if self._holds_credential(key, value):
                raise InputError(
                    f"{name} is taken for a credential, which no study holds, so it cannot differ "
                    "between cells. Give it one value, or rename the option."
                )
            converted[key] = self._convert(key, value)
        return converted

    def _grid(self, grid: object) -> dict[str, list[object]]:
        if not isinstance(grid, Mapping):
            raise InputError(f"grid is {grid!r}. It must map settings to lists of values.")
        read = values.listed(lambda written, x: self._varied({written: x})[self._key(written)])
        if ours("space") in map(self._key, grid):
            raise InputError("The grid cannot vary space. Use an override, or a second study.")
        return {self._key(key): distinct(read(key, grid[key])) for key in grid}

    def _overrides(self, overrides: Iterable[Values]) -> list[Values]:
        try:
            return [{part: self._varied(x[part]) for part in ("when", "set")} for x in overrides]
        except (TypeError, KeyError, AttributeError) as error:
            raise InputError(
                "overrides must be a list of entries such as "
                '{"when": {"batch_size": 4096}, "set": {"budget": 5e7}}.'
            ) from error


def _name(key: str) -> str:
    return key.removeprefix(ours(""))


def overrides_without(overrides: Sequence[Changes], keys: Container[str]) -> list[Changes]:
    return [
        {**each, "set": {key: x for key, x in each["set"].items() if key not in keys}}
        for each in overrides
    ]


def distinct(items: Sequence[T]) -> list[T]:
    return [item for index, item in enumerate(items) if item not in items[:index]]
