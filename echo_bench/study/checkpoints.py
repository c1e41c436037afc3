"""Checkpoints of running cohorts, and the kept weights of winners.

A checkpoint is one zip file: it appears whole or not at all on any store, and has checksums.
"""

import errno
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from echo_bench.storage import files

T = TypeVar("T")

_MANIFEST = "checkpoint.json"
_DAMAGE = (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError)


@dataclass(frozen=True)
class Checkpoint:
    """All of a cohort but its arrays.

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
    """The checkpoints and weights in one search's folder. `damaged` is told of broken files."""

    def __init__(self, path: files.Location, damaged: Callable[[str], object]) -> None:
        self._path = path
        self._damaged = damaged

    def list(self) -> list[Checkpoint]:
        found = []
        for name in files.names_in(self._path):
            if name.startswith("checkpoint-"):
                with self._guard(name), self._open(name) as archive:
                    found.append(Checkpoint(**json.loads(archive.read(_MANIFEST))))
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

    def read(self, name: str, restore: Callable[[Path], T]) -> tuple[Checkpoint, T] | None:
        """A checkpoint as it is now, and what `restore` makes of its arrays; None if lost."""
        with tempfile.TemporaryDirectory() as folder, self._guard(name):
            with self._open(name) as archive:
                archive.extractall(folder)
                checkpoint = Checkpoint(**json.loads(archive.read(_MANIFEST)))
            return checkpoint, restore(Path(folder) / "arrays")
        return None

    def remove_covered(self, indices: set[int], but: str = "") -> None:
        """Removes the checkpoints that hold no trial beyond `indices`."""
        for checkpoint in self.list():
            if checkpoint.indices <= indices and checkpoint.name != but:
                files.remove(self._path / checkpoint.name)

    def clear(self) -> None:
        files.remove(self._path)

    def write_weights(self, trial: int, save: Callable[[Path], object]) -> None:
        folder = self._path / _weights_name(trial)
        files.remove(folder)
        with _staged(save) as staged:
            for name, path in staged.items():
                target = folder / name.removeprefix("arrays/")
                with path.open("rb") as source, files.writing(target) as file:
                    shutil.copyfileobj(source, file)

    def remove_weights(self, but: int | None) -> None:
        for name in files.names_in(self._path):
            if name.startswith("weights-") and (but is None or name != _weights_name(but)):
                files.remove(self._path / name)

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
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Another worker with the same trials has removed or replaced it.
            if not isinstance(error, FileNotFoundError) and error.errno != errno.ESTALE:
                raise
        except _DAMAGE:
            self._damaged(str(self._path / name))
            files.remove(self._path / name)


def _weights_name(trial: int) -> str:
    return f"weights-{trial:03d}"


@contextmanager
def _staged(save: Callable[[Path], object]) -> Iterator[dict[str, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder) / "arrays")
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        yield {path.relative_to(folder).as_posix(): path for path in paths}
