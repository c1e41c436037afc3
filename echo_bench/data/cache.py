"""Where copies of remote data, and things derived from data, are kept between runs."""

import hashlib
import math
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from echo_bench import machine
from echo_bench.data.batch import Batch
from echo_bench.data.dataset import READER_VERSION
from echo_bench.errors import InputError
from echo_bench.storage.files import writing

# The rest of the disk is for checkpoints, and the rest of the memory for the buffer.
_DISK_SHARE, _MEMORY_SHARE = 0.7, 0.5
_chosen: ContextVar[str | None] = ContextVar("cache", default=None)


def cache_folder() -> Path:
    """`--cache`, `$ECHO_BENCH_CACHE`, or `echo-bench` in the user's cache folder. It is created."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    named = _chosen.get() or os.environ.get("ECHO_BENCH_CACHE")
    folder = Path(named or home / "echo-bench").expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(values: Iterable[object], length: int = 64) -> str:
    """A hash of each value's `repr`, to name an entry of the cache or to make a fingerprint."""
    running = hashlib.sha256()
    for value in values:
        running.update(repr(value).encode())
    return running.hexdigest()[:length]


def cached_arrays(kind: str, key: Iterable[object], make: Callable[[], Batch]) -> Batch:
    """What `make` gave for this key. A cache that is damaged, full or read-only only costs time."""
    name = f"{kind}-{digest([READER_VERSION, *key], 32)}.npz"
    with (
        suppress(OSError, EOFError, ValueError, zipfile.BadZipFile),
        (cache_folder() / name).open("rb") as cached,
    ):
        return dict(np.load(cached))
    arrays = make()
    with suppress(OSError), writing(cache_folder() / name) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


@contextmanager
def caching_in(folder: str | None) -> Iterator[None]:
    """With a folder, data that is loaded in here is copied there, however large it is."""
    if folder and ("://" in folder or Path(folder).expanduser().is_file()):
        raise InputError(
            f"--cache {folder} is not a local folder. Name one with room for the data."
        )
    token = _chosen.set(folder)
    try:
        yield
    finally:
        _chosen.reset(token)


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
    if _chosen.get() or text:
        return math.inf if _chosen.get() else gigabytes * 1e9
    copied = sum(x.stat().st_size for x in (copy, *copy.rglob("*")) if x.is_file())
    disk = _DISK_SHARE * (shutil.disk_usage(cache_folder()).free + copied)
    return min(disk, _MEMORY_SHARE * machine.host_memory()) if in_memory else disk
