"""Rows on a local disk. The system keeps as many of them in RAM as it has room for."""

import errno
import math
import os
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from echo_bench.errors import InputError, format_bytes

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFull(OSError):
    """The disk cannot hold the rows that were asked for."""


def spill_folder(spill: str | os.PathLike[str]) -> Path:
    """The folder, made if it is missing."""
    if not isinstance(spill, str | os.PathLike) or "://" in str(spill) or not str(spill):
        raise InputError(f"spill is {spill!r}. Give a folder on a local disk.")
    try:
        (folder := Path(spill).expanduser()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to spill={spill}: {error.strerror}. Give a folder on a local disk."
        ) from error
    return folder


class DiskColumn:
    """What a buffer needs of an array, in a file that has no name.

    The system therefore removes it however the process ends. All its room is reserved at the
    start, so it cannot run out in the middle of a run. It is not mapped into memory, where it
    would count as the process's own.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, folder: Path) -> None:
        self.shape, self.dtype = shape, dtype
        self._row_bytes = dtype.itemsize * math.prod(shape[1:])
        file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._file, self.close = file.fileno(), weakref.finalize(self, file.close)
        try:
            _reserve(self._file, size := shape[0] * self._row_bytes)
        except OSError as error:
            self.close()
            if error.errno not in _FULL:
                raise
            needed = f"The disk of spill={folder} has no room for {format_bytes(size)}"
            raise DiskFull(f"{needed}. Free some, or give another folder.") from error

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: np.ndarray, values: np.ndarray) -> None:
        content = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8)
        for start, stop, offset in self._runs(rows):
            _write(self._file, content[start:stop], offset)

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        wanted, places = np.unique(rows, return_inverse=True)
        values, runs = np.empty((len(wanted), *self.shape[1:]), self.dtype), self._runs(wanted)
        content = values.reshape(-1).view(np.uint8)
        # A disk is fast only if it is asked for many parts at once.
        for start, stop, offset in runs if hasattr(os, "posix_fadvise") else ():
            os.posix_fadvise(self._file, offset, stop - start, os.POSIX_FADV_WILLNEED)
        for start, stop, offset in runs:
            _read(self._file, content[start:stop], offset)
        return values.take(places, axis=0)

    def _runs(self, rows: np.ndarray) -> list[list[int]]:
        """For rows that are neighbours: where their bytes start and stop, and their offset."""
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        runs = np.stack([starts, np.append(starts, len(rows))[1:], rows[starts]], axis=1)
        return (runs * self._row_bytes).tolist()


class Segment:
    """Bytes that are added to a file with no name, which goes when the last user lets go of it."""

    def __init__(self, folder: Path) -> None:
        file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._file, self.size = file.fileno(), 0
        weakref.finalize(self, file.close)

    def add(self, parts: list[np.ndarray]) -> Callable[[], list[np.ndarray]]:
        """Returns what reads them again."""
        start, sizes = self.size, list(map(len, parts))
        try:
            for part in parts:
                _write(self._file, part, self.size)
                self.size += len(part)
        except OSError as error:
            raise (DiskFull() if error.errno in _FULL else error) from None
        return partial(self._parts, start, sizes)

    def _parts(self, offset: int, sizes: list[int]) -> list[np.ndarray]:
        parts = [np.empty(size, np.uint8) for size in sizes]
        for part in parts:
            _read(self._file, part, offset)
            offset += len(part)
        return parts


def _write(file: int, content: np.ndarray, offset: int) -> None:
    done = 0
    while done < len(content):
        done += os.pwrite(file, content[done:].data, offset + done)


def _read(file: int, content: np.ndarray, offset: int) -> None:
    done = 0
    while done < len(content):
        done += os.preadv(file, [content[done:].data], offset + done)


def _reserve(file: int, size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file, 0, max(size, 1))
    else:
        os.ftruncate(file, size)
