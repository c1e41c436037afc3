"""A study folder. docs/study-format.md describes its files."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from echo_bench.errors import InputError
from echo_bench.store import files
from echo_bench.store.records import STATUSES, Cell, Point, Study, Trial

FORMAT_VERSION = 1
_OUR_NAMES = ("cells", "report", "trials.csv", "curves.csv")

Trials = dict[int, Trial]


class Folder:
    """Reads and writes one study."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.damaged: set[str] = set()

    @property
    def report_path(self) -> Path:
        return self.path / "report"

    def has_study(self) -> bool:
        return (self.path / "study.json").is_file()

    def check_unused(self) -> None:
        """Refuses a place where a new study could not go, or would overwrite something."""
        blocker = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not blocker.is_dir():
            raise InputError(f"{blocker} is a file, so it cannot hold a study. Choose a folder.")
        for name in _OUR_NAMES:
            if (self.path / name).exists() and not self.has_study():
                raise InputError(
                    f"{self.path} holds {name} but no study.json. Choose another folder for --out."
                )

    def read_study(self) -> Study:
        path = self.path / "study.json"
        if not self.has_study():
            raise InputError(
                f"{self.path} holds no study: it has no study.json. Give the --out of a sweep."
            )
        try:
            stored = json.loads(path.read_bytes())
            version = stored.pop("format_version")
            if version <= FORMAT_VERSION:
                return Study(**{**stored, "cells": [Cell(**cell) for cell in stored["cells"]]})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged, or is not echo-bench's ({error}). "
                "Restore it from a copy, or choose another folder."
            ) from error
        raise InputError(
            f"{path} has format version {version}, and this echo-bench reads up to "
            f"{FORMAT_VERSION}. Upgrade echo-bench."
        )

    def write_study(self, study: Study) -> None:
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(study)}
        files.write_json(self.path / "study.json", stored)

    def write_environment(self, environment: Mapping[str, Any]) -> str:
        """Records versions and hardware, and returns the record's name."""
        name = hashlib.sha256(files.to_json(environment).encode()).hexdigest()[:12]
        files.write_json(self.path / "environments" / f"{name}.json", environment)
        return name

    def read_points(self, cell: Cell, search: int) -> list[Point]:
        return self._read(self._search_path(cell, search) / "points.json") or []

    def write_points(self, cell: Cell, search: int, points: list[Point]) -> None:
        files.write_json(self._search_path(cell, search) / "points.json", points)

    def read_trials(self, cell: Cell, search: int) -> Trials:
        """A search's trials by index. A damaged file counts as missing, so it runs again."""
        trials = {}
        for path in sorted(self._search_path(cell, search).glob("trial-*.json")):
            if trial := _as_trial(self._read(path)):
                trials[trial.trial] = trial
            else:
                self.damaged.add(str(path))
        return trials

    def read_all(self, study: Study) -> dict[str, list[Trials]]:
        """The trials of every search, by the name of the cell."""
        searches = range(study.searches)
        return {cell.name: [self.read_trials(cell, k) for k in searches] for cell in study.cells}

    def write_trial(self, cell: Cell, trial: Trial) -> None:
        path = self._search_path(cell, trial.search) / f"trial-{trial.trial:03d}.json"
        files.write_json(path, vars(trial), indent=None)
        self.damaged.discard(str(path))

    def copy_cell(self, source: "Folder", old: Cell, new: Cell, searches: int) -> None:
        """Takes over the points and trials of an equal cell from another study."""
        for path in (source.path / "environments").glob("*.json"):
            files.write_bytes(self.path / "environments" / path.name, path.read_bytes())
        for search in range(searches):
            for path in source._search_path(old, search).glob("[!.]*.json"):
                if not (copy := self._search_path(new, search) / path.name).exists():
                    files.write_bytes(copy, path.read_bytes())

    def _search_path(self, cell: Cell, search: int) -> Path:
        return self.path / "cells" / cell.name / f"search-{search:02d}"

    def _read(self, path: Path) -> Any:
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None


def _as_trial(stored: Any) -> Trial | None:
    try:
        trial = Trial(**stored)
        even = len({len(column) for column in trial.curve.values()}) <= 1
    except (TypeError, AttributeError):
        return None
    return trial if even and trial.status in STATUSES else None
