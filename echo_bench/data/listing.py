"""Lists a user's folders, in the same order on any system and without stray files."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from echo_bench.errors import InputError

# Systems and tools leave these behind, and also names that start with "." or "~$".
_STRAYS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


def contents(place: Path) -> list[Path]:
    """What is in a folder, or the file itself."""
    return [Path(entry) for entry in _entries(place)] if place.is_dir() else [place]


def nearby(place: Path) -> list[Path]:
    """The files in a folder and one level down, or the file itself."""
    return [x for path in contents(place) for x in contents(path) if x.is_file()]


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if entry.is_dir()]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file at any depth, with its path from `folder` on. A broken link counts as a file."""
    if (real := folder.resolve()) in above:  # A link back to a folder on the way here.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            below = walk(Path(entry), (*above, real))
            yield from ((f"{entry.name}/{name}", file) for name, file in below)
        elif entry.is_file() or entry.is_symlink():
            yield entry.name, entry


def is_stray(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _STRAYS


def composed(name: str) -> str:
    """A name with its accents in one form. macOS writes them apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not is_stray(entry.name)]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Mend or move it.") from error
    return sorted(kept, key=lambda entry: composed(entry.name))
