"""Checkpoints of running cohorts, and the kept weights of winners.

A checkpoint is a zip file, which appears whole or not at all on any store, and has checksums.
Large arrays go before it, as **parts** that are written in parallel. It names them, so the last
checkpoint stands until the next one's zip file replaces it.
"""

import errno
import itertools
import json
import logging
import re
import shutil
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from echo_bench.errors import InputError
from echo_bench.storage import files

_MANIFEST = "checkpoint.json"
_CONTENTS, _FIRST_PART = "contents.json", "part"
_NAME = re.compile(r"checkpoint-\d+-\d+\.zip")
_PARTS = re.compile(r"checkpoint-(\d+)-(\d+)\.parts")
_WEIGHTS = re.compile(r"weights-(\d+)|model-(\d+)-step-\d+\.safetensors")
# Of a folder of weights, this file is written last. A folder without it is not whole.
_ORBAX_INDEX = "_METADATA"
_PART_BYTES = 16 << 20
# Bytes by name.
Contents = Mapping[str, memoryview]
T = TypeVar("T")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """All of a cohort but its arrays. The fields' names are the keys of the stored manifest.

    Attributes:
        step: The updates so far, which is also the input plan's position.
        trials: Each running trial's curve and recent losses, by its index as text.
        clock: The clock's readings, by name.
        pace: Under `auto`, each data shard's pace so far.
        guards: The state of each shard's guard, if it has one.
    """

    name: str
    step: int
    clock: dict[str, float]
    cohort_size: int
    trials: dict[str, dict[str, Any]]
    pace: list[str] | None = None
    guards: list[dict[str, Any]] | None = None

    @property
    def indices(self) -> set[int]:
        return set(map(int, self.trials))


class Checkpoints:
    """The checkpoints and weights in one search's folder."""

    def __init__(self, path: files.Location) -> None:
        self._path = path
        # For each checkpoint that was written here, its latest parts.
        self._written: dict[str, Sequence[str]] = {}

    def list(self) -> list[Checkpoint]:
        found = []
        for name in filter(_NAME.fullmatch, files.names_in(self._path)):
            with self._unless_lost(name), self._open(name) as archive:
                found.append(self._manifest(name, archive))
        return found

    def write(self, checkpoint: Checkpoint, contents: Contents) -> None:
        """Another worker may have the same trials, and be writing parts beside ours.

        So only our first write removes parts that are not our own, such as those left by a kill.
        If the other worker removes ours, its checkpoint or its finished trials stand instead.
        """
        name, folder = checkpoint.name, self._parts(checkpoint.name)
        earlier = self._written[name] if name in self._written else files.names_in(folder)
        # `mkdir` says that a folder exists if it goes between two of its own calls.
        with suppress(FileNotFoundError, FileExistsError):
            self._written[name] = self._write(checkpoint, contents)
            files.for_each(files.remove, [folder / part for part in earlier])

    def read(
        self, name: str, restore: Callable[[Checkpoint, Contents], object]
    ) -> Checkpoint | None:
        """A checkpoint as it is now, or None if it is lost. `restore` gets it and its contents."""
        checkpoint = None
        with self._unless_lost(name), self._open(name) as archive:
            contents = self._contents(name, archive)
            checkpoint = self._manifest(name, archive)
        try:
            if checkpoint:
                restore(checkpoint, contents)
        except Exception as error:
            raise self._unusable(name, error) from error
        return checkpoint

    def remove_covered(self, indices: set[int], but: str = "") -> None:
        """Removes the checkpoints that hold no trial beyond `indices`, and parts left by a kill."""
        names = {x.name: x.indices for x in self.list()}
        for match in filter(None, map(_PARTS.fullmatch, files.names_in(self._path))):
            span = set(range(int(match[1]), int(match[2]) + 1))
            names.setdefault(match[0].replace(".parts", ".zip"), span)
        for name, held in names.items():
            if held <= indices and name != but:
                files.remove(self._path / name)
                files.remove(self._parts(name))

    def clear(self) -> None:
        files.remove(self._path)

    def write_weights(self, trial: int, save: Callable[[Path], object]) -> None:
        folder = self._path / _weights_name(trial)
        with tempfile.TemporaryDirectory() as scratch:
            save(staged := Path(scratch, "arrays"))
            files.remove(folder / _ORBAX_INDEX)
            files.remove(folder)
            written = sorted(staged.rglob("*"), key=lambda path: path.name == _ORBAX_INDEX)
            for path in filter(Path.is_file, written):
                target = folder / path.relative_to(staged).as_posix()
                with path.open("rb") as source, files.writing(target) as file:
                    shutil.copyfileobj(source, file)

    def has_weights(self, trial: int) -> bool:
        return (self._path / _weights_name(trial) / _ORBAX_INDEX).is_file()

    def read_weights(self, trial: int, restore: Callable[[Path], T]) -> T:
        folder = self._path / _weights_name(trial)
        if isinstance(folder, Path):
            return restore(folder.absolute())
        with tempfile.TemporaryDirectory() as scratch:
            for entry in folder.entries():
                name = entry.key.removeprefix(folder.prefix)
                if all(part not in ("", "..") for part in name.split("/")):
                    files.write_bytes(Path(scratch, name), (folder / name).read_bytes())
            return restore(Path(scratch))

    def model_path(self, trial: int, step: float) -> files.Location:
        """The file of the weights that a trial's evaluation at this step measured."""
        return self._path / f"model-{trial:03d}-step-{step}.safetensors"

    def has_model(self, trial: int, step: float) -> bool:
        return self.model_path(trial, step).is_file()

    def write_model(self, trial: int, step: int, content: bytes) -> None:
        files.write_bytes(self.model_path(trial, step), content)

    def remove_weights(self, but: int | None) -> None:
        for name in files.names_in(self._path):
            if (match := _WEIGHTS.fullmatch(name)) and int(match[1] or match[2]) != but:
                files.remove(self._path / name)

    def of_retraining(self, trial: int) -> "Checkpoints":
        """The checkpoints of a winner that is trained again for its weights."""
        return Checkpoints(self._path / f"retraining-{trial:03d}")

    def _write(self, checkpoint: Checkpoint, contents: Contents) -> Sequence[str]:
        folder, token = self._parts(checkpoint.name), uuid.uuid4().hex[:8]
        first, *others = _in_parts(contents)

        def write_part(number: int) -> tuple[str, int]:
            name, checksum = f"{token}-{number:05d}", 0
            files.write_bytes(folder / name, *others[number])
            for piece in others[number]:
                checksum = zlib.crc32(piece, checksum)
            return name, checksum

        parts = dict(files.in_parallel(write_part, range(len(others))))
        sizes = {name: len(content) for name, content in contents.items()}
        with (
            files.writing(self._path / checkpoint.name) as file,
            zipfile.ZipFile(file, "w") as zipped,
        ):
            # A diverging trial's losses may be NaN, so this JSON is not strict.
            zipped.writestr(_MANIFEST, json.dumps(vars(checkpoint)))
            zipped.writestr(_CONTENTS, json.dumps({"sizes": sizes, "parts": parts}))
            zipped.writestr(_FIRST_PART, b"".join(first))
        return tuple(parts)

    def _parts(self, name: str) -> files.Location:
        return self._path / name.replace(".zip", ".parts")

    def _contents(self, name: str, archive: zipfile.ZipFile) -> Contents:
        if _CONTENTS not in archive.namelist():  # Format version 1 has Orbax's files.
            return {each: memoryview(archive.read(each)) for each in archive.namelist()}
        listed = json.loads(archive.read(_CONTENTS))
        sizes, parts = listed["sizes"], list(listed["parts"].items())
        whole, first = memoryview(bytearray(sum(sizes.values()))), archive.read(_FIRST_PART)
        whole[: len(first)] = first

        def read_part(number: int) -> None:
            part, checksum = parts[number]
            if zlib.crc32(content := (self._parts(name) / part).read_bytes()) != checksum:
                raise zipfile.BadZipFile(part)
            start = len(first) * (number + 1)
            whole[start : start + len(content)] = content

        files.in_parallel(read_part, range(len(parts)))
        ends = zip(sizes.items(), itertools.accumulate(sizes.values()), strict=True)
        return {key: whole[end - size : end] for (key, size), end in ends}

    def _manifest(self, name: str, archive: zipfile.ZipFile) -> Checkpoint:
        try:
            return Checkpoint(**json.loads(archive.read(_MANIFEST)))
        except (KeyError, TypeError, ValueError) as error:
            raise self._unusable(name, error) from error

    def _unusable(self, name: str, error: Exception) -> InputError:
        cause = str(error).strip().partition("\n")[0]
        return InputError(
            f"{self._path / name} is whole, but cannot be restored ({type(error).__name__}: "
            f"{cause}). It is kept. Go on with the versions that wrote it, or delete it to start "
            "its trials again."
        )

    @contextmanager
    def _open(self, name: str) -> Iterator[zipfile.ZipFile]:
        try:
            with (self._path / name).open("rb") as file, zipfile.ZipFile(file) as archive:
                yield archive
        except zipfile.BadZipFile as error:
            # zipfile also says this when it could not read, and a sound file must not be removed.
            cause = error.__context__
            if isinstance(cause, OSError) and cause.errno != errno.EINVAL:
                raise cause from None
            raise

    @contextmanager
    def _unless_lost(self, name: str) -> Iterator[None]:
        """Passes over a file that is gone. Only one that fails the zip's own checks is removed."""
        try:
            yield
        except OSError as error:
            # Another worker with the same trials has removed or replaced it.
            if not isinstance(error, FileNotFoundError) and error.errno != errno.ESTALE:
                raise
        except (zipfile.BadZipFile, EOFError):
            _log.warning("%s is damaged, so its trials start again.", self._path / name)
            files.remove(self._path / name)


def _in_parts(contents: Contents) -> list[list[memoryview]]:
    """All bytes in order, as parts of one size. Only the last is shorter."""
    parts, room = [list[memoryview]()], _PART_BYTES
    for content in contents.values():
        while len(content) > room:
            parts[-1].append(content[:room])
            parts.append([])
            content, room = content[room:], _PART_BYTES
        parts[-1].append(content)
        room -= len(content)
    return parts


def _weights_name(trial: int) -> str:
    return f"weights-{trial:03d}"
