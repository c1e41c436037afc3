"""Checkpoints of running cohorts, and the kept weights of winners.

A checkpoint is one zip file: it appears whole or not at all on any store, and has checksums.
"""

import errno
import json
import logging
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from echo_bench.errors import InputError
from echo_bench.storage import files

_MANIFEST = "checkpoint.json"
_NAME = re.compile(r"checkpoint-\d+-\d+\.zip")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """All of a cohort but its arrays. The fields' names are the keys of the stored manifest.

    Attributes:
        step: The updates so far, which is also the input plan's position.
        trials: Each running trial's curve and recent losses, by its index as text.
        clock: The clock's readings, by name.
        pace: Under `auto`, each data shard's pace so far.
    """

    name: str
    step: int
    clock: dict[str, float]
    cohort_size: int
    trials: dict[str, dict[str, Any]]
    pace: list[str] | None = None

    @property
    def indices(self) -> set[int]:
        return set(map(int, self.trials))


class Checkpoints:
    """The checkpoints and weights in one search's folder."""

    def __init__(self, path: files.Location) -> None:
        self._path = path

    def list(self) -> list[Checkpoint]:
        found = []
        for name in filter(_NAME.fullmatch, files.names_in(self._path)):
            with self._unless_lost(name), self._open(name) as archive:
                found.append(self._manifest(name, archive))
        return found

    def write(self, checkpoint: Checkpoint, save: Callable[[Path], object]) -> None:
        """`save` puts the arrays into the local folder that it is given."""
        with (
            _staged(save) as staged,
            files.writing(self._path / checkpoint.name) as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            # A diverging trial's losses may be NaN, so this JSON is not strict.
            archive.writestr(_MANIFEST, json.dumps(vars(checkpoint)))
            for name, path in staged.items():
                archive.write(path, name)

    def read(self, name: str, restore: Callable[[Path], object]) -> Checkpoint | None:
        """A checkpoint as it is now, or None if it is lost. `restore` is given its arrays."""
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = None
            with self._unless_lost(name), self._open(name) as archive:
                archive.extractall(folder)
                checkpoint = self._manifest(name, archive)
            try:
                if checkpoint:
                    restore(Path(folder) / "arrays")
            except Exception as error:
                raise self._unusable(name, error) from error
        return checkpoint

    def remove_covered(self, indices: set[int], but: str = "") -> None:
        """Removes the checkpoints that hold no trial beyond `indices`."""
        for checkpoint in self.list():
            if checkpoint.indices <= indices and checkpoint.name != but:
                files.remove(self._path / checkpoint.name)

    def clear(self) -> None:
        files.remove(self._path)

    def write_weights(self, trial: int, save: Callable[[Path], object]) -> None:
        folder = self._path / _weights_name(trial)
        with _staged(save) as staged:
            files.remove(folder)
            for name, path in staged.items():
                target = folder / name.removeprefix("arrays/")
                with path.open("rb") as source, files.writing(target) as file:
                    shutil.copyfileobj(source, file)

    def remove_weights(self, but: int | None) -> None:
        for name in files.names_in(self._path):
            if name.startswith("weights-") and (but is None or name != _weights_name(but)):
                files.remove(self._path / name)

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


def _weights_name(trial: int) -> str:
    return f"weights-{trial:03d}"


@contextmanager
def _staged(save: Callable[[Path], object]) -> Iterator[dict[str, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder) / "arrays")
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        yield {path.relative_to(folder).as_posix(): path for path in paths}
