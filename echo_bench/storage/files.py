"""Atomic writes of JSON, CSV and bytes, to local folders and to buckets alike."""

import csv
import errno
import fcntl
import gc
import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from echo_bench.storage.bucket import BucketPath, joined
from echo_bench.storage.client import CONNECTIONS

Location = Path | BucketPath
T = TypeVar("T")
R = TypeVar("R")

_STRAYS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_HELD_IN_MEMORY = 16 << 20
_NO_HARD_LINKS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EMLINK)
_NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "your quota on the disk is used up",
    errno.EFBIG: "the disk is full, or limits the size of a file (see `ulimit -f`)",
}


class NoRoom(OSError):
    """A file does not fit on its disk."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}"


def is_url(text: str | Location) -> bool:
    scheme, found, _ = str(text).partition("://")
    return bool(found) and "/" not in scheme


def is_stray(name: str) -> bool:
    """Whether a system or a tool has left a file or a folder of this name behind."""
    return name.startswith((".", "~$")) or name.lower() in _STRAYS


def as_path(text: str | Location) -> Location:
    """The local path, or the place in a gs:// or s3:// bucket. It makes no request."""
    return BucketPath.parse(str(text)) if is_url(text) else Path(str(text)).expanduser()


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Around a write, which by itself names no file when it finds no room."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM or isinstance(error, NoRoom):
            raise
        raise NoRoom(error.errno, _NO_ROOM[error.errno], str(path)) from error


@contextmanager
def writing(path: Location, *, exclusive: bool = False) -> Iterator[IO[bytes]]:
    """A reader, or a run after a crash, finds the old file or the new one, and never a part.

    With `exclusive`, a file that is there already stays, and FileExistsError is raised. What is
    meant for a bucket waits in a temporary file, so it takes no more memory when it is large.
    """
    if isinstance(path, BucketPath):
        with (
            naming(f"{path} by way of the temporary folder ($TMPDIR)"),
            tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY) as spool,
        ):
            yield spool
            path.write(spool, exclusive=exclusive)
        return
    with drafting(path, exclusive=exclusive) as draft, draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def drafting(path: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """Where to make a local file or folder, which takes the name `path` once it is whole."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            (_create if exclusive else os.replace)(draft, path)
        finally:
            remove(draft)


def write_bytes(
    path: Location, content: bytes | memoryview, *more: memoryview, exclusive: bool = False
) -> None:
    """Writes the pieces as one file, as `writing` does, but with no copy of the whole."""
    if isinstance(path, BucketPath):
        path.write(joined((content, *more)), exclusive=exclusive)
    else:
        with writing(path, exclusive=exclusive) as file:
            file.writelines((content, *more))


def names_in(folder: Location) -> list[str]:
    """The names in a folder as it is now, sorted; none if it is missing."""
    if isinstance(folder, BucketPath):
        return sorted({child.name for child, _ in folder.children()})
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except FileNotFoundError:
        return []


@contextmanager
def collector_paused() -> Iterator[None]:
    """For parsing and importing, which leave no garbage and would spend much on looking for it."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@collector_paused()
def read_json(paths: Sequence[Location]) -> list[Any]:
    """Each file's document, or None where the file is missing or cut off."""
    return for_each(_read_json, paths)


def remove(path: Location) -> None:
    """Removes a file, or a folder with all in it. Another worker may have been first."""
    if isinstance(path, BucketPath):
        keys = [entry.key for entry in path.entries()] or [path.key]
        in_parallel(lambda key: _delete(path, key), list(filter(None, keys)))
    elif path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def for_each(function: Callable[[Location], R], paths: Sequence[Location]) -> list[R]:
    """`map` over the paths of one store. Threads hide a bucket's latency, and only slow a disk."""
    if paths and isinstance(paths[0], BucketPath):
        return in_parallel(function, paths)
    return [function(path) for path in paths]


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map` for functions that mostly wait for a server."""
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return list(pool.map(function, items))


def to_json(value: object, indent: int | None = 2) -> str:
    """Strict JSON: what is not finite becomes null."""
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(finite, indent=indent)


def write_json(path: Location, value: object, indent: int | None = 2) -> None:
    write_bytes(path, (to_json(value, indent) + "\n").encode())


def write_csv(path: Location, rows: Sequence[Mapping[str, object]]) -> None:
    """A table with a column for every key of any row."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_table(path, header, ([as_text(row.get(key)) for key in header] for row in rows))


def write_table(path: Location, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A table whose text has been through `as_text`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_text, header))
    writer.writerows(rows)
    write_bytes(path, text.getvalue().encode())


def csv_line(values: Iterable[object]) -> bytes:
    """One row of a table, without its line's end."""
    text = io.StringIO()
    csv.writer(text).writerow(map(as_text, values))
    return text.getvalue().removesuffix("\r\n").encode()


def as_text(value: object) -> object:
    """Keeps a spreadsheet from running text as a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def _create(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
        return
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
    # As on gcsfuse and exFAT. The lock may hold only among the processes of this machine.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        if path.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
        partial.replace(path)
    finally:
        os.close(folder)


def _read_json(path: Location) -> object:
    # It is four times as fast as json, and the light install, which reads no study, lacks it.
    import orjson

    with suppress(FileNotFoundError, orjson.JSONDecodeError):
        return orjson.loads(path.read_bytes())
    return None


def _delete(folder: BucketPath, key: str) -> None:
    with suppress(FileNotFoundError):
        folder.client.delete(key)
