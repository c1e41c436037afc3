"""Packs a job for hosts that share no files with this machine."""

import contextlib
import gzip
import io
import os
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from echo_bench import catalog
from echo_bench.cluster.job import Job
from echo_bench.cluster.user_files import UserFiles
from echo_bench.cluster.wheel import build_wheel, requirements
from echo_bench.config.request import resolve
from echo_bench.echoing.arm import policy_path
from echo_bench.errors import InputError, format_bytes

MAX_BYTES = 500_000_000
# The extra that a workload needs if it imports one of these readers.
_READERS = {"echo_bench.data.graphs": "molecules", "echo_bench.data.mri": "mri"}


def pack(
    job: Job, include: Sequence[str] = (), packages: Sequence[str] = (), extra: str = "tpu"
) -> Job:
    """The job with a bundle of this echo-bench, its requirements and the user's files.

    The files keep their places relative to the working folder, so relative paths stay true.
    `extra` is the one that installs JAX for the hosts' accelerator.
    """
    user_files = UserFiles()

    def sent(value: str) -> str:
        if not os.path.isfile(path := os.path.expanduser(value)):  # noqa: PTH111, PTH113
            return value
        user_files.add(Path(path).resolve())
        return f"./{os.path.relpath(Path(path).resolve())}"

    def sent_arm(arm: str) -> str:
        return arm.replace(path, sent(path), 1) if (path := policy_path(arm)) else arm

    shipped = job.study in catalog.WORKLOADS.entries() | catalog.STUDIES.entries()
    study = job.study if shipped else sent(job.study)
    changes = dict(job.changes)
    for key, value in job.changes.items():
        if key == "arms":
            changes[key] = ",".join(map(sent_arm, str(value).split(",")))
        elif _may_be_path(key, value):
            listed = key.startswith("grid.")
            changes[key] = ",".join(map(sent, value.split(","))) if listed else sent(value)
    for entry in include:
        for path in _files_in(entry):
            user_files.add(path)
    if (size := sum(path.stat().st_size for path in user_files.files)) > MAX_BYTES:
        largest = max(user_files.files, key=lambda path: path.stat().st_size)
        raise InputError(
            f"The files to send hold {format_bytes(size)}, over the limit of "
            f"{format_bytes(MAX_BYTES)}. The largest is {largest}. Keep data in a bucket."
        )
    root = Path(os.path.commonpath([Path.cwd(), *user_files.files]))
    own = {Path("files", path.relative_to(root)): path.read_bytes() for path in user_files.files}
    folder = Path("files", Path.cwd().relative_to(root))
    _rehearse(own, folder, study, changes)

    wheel_name, wheel = build_wheel()
    in_s3 = str(job.request.config.execution.data).startswith("s3://")
    source = catalog.read_text(job.request.path)
    extras = ("gcs", extra, *["s3"] * in_s3, *(x for name, x in _READERS.items() if name in source))
    lines = [f"./{wheel_name}", *requirements(extras), *user_files.requirements(packages)]
    listing = "".join(f"{line}\n" for line in dict.fromkeys(lines)).encode()
    bundle = _archive({Path(wheel_name): wheel, Path("requirements.txt"): listing} | own, folder)
    names = sorted(os.path.relpath(path) for path in user_files.files)
    return replace(
        job, study=study, changes=changes, folder=folder.as_posix(), bundle=bundle, packed=names
    )


def _may_be_path(key: str, value: object) -> bool:
    """A word such as `adam` stays a word, even beside a file of that name."""
    if key == "space":
        return value not in catalog.SPACES.entries()
    return key not in ("data", "cache") and ("/" in str(value) or "." in str(value))


def _files_in(entry: str) -> list[Path]:
    path = Path(entry).expanduser().resolve()
    if not path.exists():
        raise InputError(f"--include {entry} is not a file or a folder. Check the path.")
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in files if file.is_file() and "__pycache__" not in file.parts]


def _rehearse(
    files: dict[Path, bytes], folder: Path, study: str, changes: dict[str, object]
) -> None:
    """Loads the study from a copy of the files, as a host will."""
    with tempfile.TemporaryDirectory() as copy:
        Path(copy, folder).mkdir(parents=True)
        for name, content in files.items():
            Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
            Path(copy, name).write_bytes(content)
        try:
            with contextlib.chdir(Path(copy, folder)):
                resolve(study, changes)
        except InputError as error:
            cause = str(error).replace(f"{Path(copy, 'files').resolve()}/", "")
            raise InputError(
                f"The study does not load from the files that hosts would get. {cause} "
                "Send what is missing with --include."
            ) from error


def _archive(files: dict[Path, bytes], folder: Path) -> bytes:
    """A .tar.gz without times or owners, so that equal files give equal bytes."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        entry = tarfile.TarInfo(folder.as_posix())
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(entry)
        for name, data in sorted(files.items()):
            entry = tarfile.TarInfo(name.as_posix())
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return gzip.compress(content.getvalue(), compresslevel=6, mtime=0)
