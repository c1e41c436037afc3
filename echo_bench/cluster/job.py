"""The sweep that workers are to run."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from echo_bench.errors import InputError
from echo_bench.storage import files

if TYPE_CHECKING:
    from echo_bench.config.request import Request

_FLAGS = ("arms", "trials", "searches", "space", "data", "seed")


@dataclass(frozen=True)
class Job:
    """A command line of `sweep`, in parts. `options` are those that change no setting.

    It runs in `folder`: one on this machine, or one inside `bundle` if the job was packed.
    """

    study: str
    out: str
    changes: Mapping[str, Any]
    options: Mapping[str, str | None]
    request: "Request"
    folder: str
    bundle: bytes = b""
    packed: Sequence[str] = ()

    @property
    def name(self) -> str:
        """The same for every launch into one folder, and a valid name for a job or a pod."""
        words = re.findall("[a-z0-9]+", self.out.rpartition("/")[2].lower())
        stem = "-".join(["echo", *words])[:24].rstrip("-")
        return f"{stem}-{_digest(self.out.encode())}"

    @property
    def tag(self) -> str:
        """Differs between launches that would do different work."""
        return _digest(repr([self.arguments(), self.folder]).encode() + self.bundle)

    def arguments(self) -> list[str]:
        """What follows `echo-bench`."""
        words = ["sweep", self.study, "--out", self.out]
        for key, value in self.changes.items():
            if key in _FLAGS:
                words += [f"--{key}", str(value)]
            elif key.startswith("grid."):
                words += ["--grid", f"{key.removeprefix('grid.')}={value}"]
            else:
                words += ["--set", f"{key}={value}"]
        for flag, value in self.options.items():
            words += [flag] if value is None else [flag, value]
        return words


def located(folder: str) -> str:
    """One spelling for a folder, which holds from anywhere."""
    if not folder.strip():
        raise InputError("The study's folder is empty text. Name a folder.")
    path = files.as_path(folder)
    return str(path.resolve() if isinstance(path, Path) else path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
