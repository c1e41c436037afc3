"""The sweep that workers are to run, checked as far as it can be without devices or data."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax

from echo_bench import catalog, values
from echo_bench.config import revision
from echo_bench.config.cells import Hardware, expand
from echo_bench.config.request import Request, resolve
from echo_bench.errors import InputError
from echo_bench.storage import files
from echo_bench.study.folder import Folder
from echo_bench.tuning.sweep import draft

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
    request: Request
    folder: str
    bundle: bytes = b""
    packed: Sequence[str] = ()

    @property
    def name(self) -> str:
        """The same for every launch into one folder, and a valid name for a job or a pod."""
        words = re.findall("[a-z0-9]+", self.out.rpartition("/")[2].lower())
        stem = "-".join(["echo", *words])[:24].rstrip("-")
        return f"{stem}-{digest(self.out.encode())}"

    @property
    def tag(self) -> str:
        """Differs between launches that would do different work."""
        return digest(repr([self.arguments(), self.folder]).encode() + self.bundle)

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


def make_job(
    study: str, out: str, changes: Mapping[str, Any], options: Mapping[str, str | None]
) -> Job:
    """Checks a sweep's command line against its workload."""
    # A workload may make an array as it loads, which must not claim this machine's accelerator.
    jax.config.update("jax_platforms", "cpu")
    request = resolve(study, changes)
    if study.startswith("-"):
        study = f"./{study}"
    return Job(study, located(out), changes, options, request, str(Path.cwd()))


def check_settings(job: Job, hardware: Hardware) -> None:
    """Refuses what the sweep would refuse in a new folder. It reads no data and no bucket."""
    expand(job.request.workload, job.request.config, hardware)
    if (hours := job.options.get("--max-hours")) is not None:
        values.positive("--max-hours", hours)


def check_stored(job: Job, hardware: Hardware) -> None:
    """Refuses data that is missing, and a job that the study in its folder would refuse."""
    request, data = job.request, job.request.config["data"]
    if data and files.is_url(data) and not files.as_path(data).exists():
        raise InputError(f"--data {data} does not exist. Check the path.")
    if earlier := job.options.get("--from"):
        Folder(earlier).read_study()
    if stored := Folder(job.out).find_study():
        study = draft(request, stored, job.out, hardware)
        source = {"workload": catalog.source_fingerprint(request.path)}
        cells = [replace(cell, fingerprints=source) for cell in study.cells]
        revision.merged(replace(study, cells=cells), stored, job.out)


def located(folder: str) -> str:
    """One spelling for a folder, which holds from anywhere."""
    if not folder.strip():
        raise InputError("The study's folder is empty text. Name a folder.")
    path = files.as_path(folder)
    return str(path.resolve() if isinstance(path, Path) else path)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
