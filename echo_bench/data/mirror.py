"""Keeps copies of a bucket's files in the cache folder, as buckets/SCHEME/BUCKET/KEY."""

import fcntl
import gzip
import json
import logging
import math
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from echo_bench import machine
from echo_bench.data.cache import Progress, cache_folder, current, digest
from echo_bench.errors import InputError, format_bytes
from echo_bench.storage.bucket import BucketPath, Origin
from echo_bench.storage.client import CONNECTIONS, Entry
from echo_bench.storage.files import writing

# The rest of the disk is for checkpoints, and the rest of the memory for the buffer.
_DISK_SHARE, _MEMORY_SHARE = 0.7, 0.5
_PART = 8 << 20
_BLOCK = 4096
_log = logging.getLogger(__name__)


def copy_of(path: BucketPath) -> Path:
    """Where the copy of a file or folder is, or would be."""
    return cache_folder().absolute() / "buckets" / path.scheme / path.bucket / path.key


def copy_limit(copy: Path, *, in_memory: bool = False) -> float:
    """The bytes above which data that can be read in place is not copied to `copy`.

    A machine's disk is often slower than a bucket that is read in blocks. `in_memory` therefore
    also asks that the system can keep the copy in its memory.
    """
    text = os.environ.get("ECHO_BENCH_COPY_GB")
    try:
        gigabytes = float(text or 0)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise InputError(f"ECHO_BENCH_COPY_GB is {text!r}. Set it to a number of 0 or more.")
    if current().cache or text:
        return math.inf if current().cache else gigabytes * 1e9
    copied = sum(x.stat().st_size for x in (copy, *copy.rglob("*")) if x.is_file())
    disk = _DISK_SHARE * (shutil.disk_usage(cache_folder()).free + copied)
    return min(disk, _MEMORY_SHARE * machine.host_memory()) if in_memory else disk


def files_below(folder: BucketPath) -> list[Entry]:
    """The files at any depth, without the empty objects by which some tools mark a folder."""
    entries = [entry for entry in folder.entries() if not entry.key.endswith("/")]
    folders = {entry.key.rpartition("/")[0] for entry in entries}
    return [entry for entry in entries if entry.size or entry.key not in folders]


def mirror(
    path: BucketPath, entries: Sequence[Entry], only: Callable[[Entry], bool] | None = None
) -> Path:
    """Brings the copy of `path` up to date, and returns it.

    `entries` is all that is at or below `path`, and any other file of the copy is removed. Those
    that pass `only` are fetched.
    """
    # A server that has stopped listing its folders gives no entries.
    copies = copy_of(path.root)
    fetch(path, list(filter(only, entries)), {copies / (path.root / x.key).key for x in entries})
    return copy_of(path)


def fetch(path: BucketPath, entries: Sequence[Entry], kept: set[Path] | None = None) -> None:
    """Copies what is not there yet. Several processes may call this at once."""
    for entry in entries:
        if ".." in entry.key.split("/") or "\0" in entry.key:
            raise InputError(f"{path.root}/{entry.key} cannot name a local file. Rename it.")
    try:
        copies = _Copies(path.root)
        with copies.locked():
            if kept:
                _remove_others(copy_of(path), kept)
            if due := copies.outdated(entries):
                copies.check_room(path, due)
                copies.fetch_all(path, due)
    except OSError as error:
        raise InputError(
            f"Cannot copy {path} to this machine: {error}. What was copied is kept, so mend this "
            "and run the command again. --cache sets the folder for the copy."
        ) from error
    origins = {str(copies.path(x)): Origin(path.root, x) for x in entries if not x.gzipped}
    current().origins.update(origins)


class _Copies:
    """One bucket's copies, and a journal that says which version each is of."""

    def __init__(self, root: BucketPath) -> None:
        self._root, self._folder = root, copy_of(root)
        # No bucket's name starts with a dot.
        self._state = self._folder.with_name(f".{root.bucket}")
        self._state.mkdir(parents=True, exist_ok=True)
        self._journal = self._state / "journal.jsonl"
        self._noting, self._stopping = threading.Lock(), threading.Event()

    def path(self, entry: Entry) -> Path:
        return self._folder / (self._root / entry.key).key

    @contextmanager
    def locked(self) -> Iterator[None]:
        # The system releases the lock when its holder dies.
        with (self._state / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _log.info("Waiting for another process that copies from %s.", self._root)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def outdated(self, entries: Sequence[Entry]) -> list[Entry]:
        # A line that a crash cut off matches nothing.
        with suppress(FileNotFoundError):
            known = set(self._journal.read_text(errors="replace").splitlines())
            return [entry for entry in entries if self._line(entry) not in known]
        return list(entries)

    def check_room(self, source: BucketPath, due: Sequence[Entry]) -> None:
        begun = {partial.name: partial for partial in self._state.glob("*.partial")}
        resumed = [begun.pop(self._partial(entry).name, None) for entry in due]
        # Only the start of a file's older version is useless. Others may yet be resumed.
        keys = {digest([entry.key], 32) for entry in due}
        for name, partial in begun.items():
            if name.partition("-")[0] in keys:
                partial.unlink()
        needed = sum(x.size + _BLOCK for x in due) - sum(x.stat().st_size for x in resumed if x)
        if needed > (free := shutil.disk_usage(self._state).free):
            raise InputError(
                f"A copy of {source} needs {format_bytes(needed)} more, but {cache_folder()} has "
                f"{format_bytes(free)} free. Make room, give --cache a folder on a "
                "larger disk, or mount the bucket and give --data the mounted path."
            )

    def fetch_all(self, source: BucketPath, due: Sequence[Entry]) -> None:
        count = f"{len(due):,} {'file' if len(due) == 1 else 'files'}"
        size = format_bytes(sum(entry.size for entry in due))
        _log.info("Copying %s (%s) from %s to %s.", count, size, source, copy_of(source))
        queue, progress = iter(list(due)), Progress(f"Copied {{}} of {size}.", format_bytes)

        def work(_: int) -> None:
            try:
                while not self._stopping.is_set() and (entry := next(queue, None)):
                    self._fetch(entry, progress)
            except BaseException:
                self._stopping.set()
                raise

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            try:
                list(pool.map(work, range(min(CONNECTIONS, len(due)))))
            finally:
                self._stopping.set()

    def _fetch(self, entry: Entry, progress: Progress) -> None:
        partial, path = self._partial(entry), self.path(entry)
        with partial.open("ab") as file:
            for start in range(file.tell(), entry.size, _PART):
                if self._stopping.is_set():
                    return
                stop = min(start + _PART, entry.size)
                progress.add(file.write(self._root.client.read_part(entry, start, stop)))
        if partial.stat().st_size != entry.size:
            partial.unlink()
            raise OSError(f"{self._root / entry.key} arrived with the wrong size")
        if entry.gzipped:
            with gzip.open(partial) as source, writing(path) as unpacked:
                shutil.copyfileobj(source, unpacked)
            partial.unlink()
        else:  # Unlike a draft of `writing`, a download has to outlive an error.
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(path)
        with self._noting, self._journal.open("a") as journal:
            journal.write(f"\n{self._line(entry)}")

    def _partial(self, entry: Entry) -> Path:
        return self._state / f"{digest([entry.key], 32)}-{digest([entry.version], 16)}.partial"

    def _line(self, entry: Entry) -> str | None:
        """It has the copy's size and time, so a copy that was changed here is fetched again."""
        try:
            status = self.path(entry).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return json.dumps([entry.key, entry.version, status.st_size, status.st_mtime_ns])


def _remove_others(path: Path, kept: set[Path]) -> None:
    if path in kept and path.is_file():
        return
    if not path.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    for child in list(path.iterdir()):
        _remove_others(child, kept)
    # An empty folder could pass for a split or a class.
    if not any(path.iterdir()):
        path.rmdir()
