"""Lets a study's other workers, and its restarts, skip work that one worker has done.

A machine keeps vocabularies and compiled programs in its cache folder. Machines that share a bucket
share no such folder, so there the study holds a copy. Losing any of it only costs time.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache as jax_cache

from echo_bench.data.cache import Loading, cache_folder, digest, loading
from echo_bench.errors import InputError
from echo_bench.storage import files
from echo_bench.study.folder import Folder
from echo_bench.training import devices, hosts
from echo_bench.tuning.environment import instructions

_VOCABULARIES = "vocabularies"
_log = logging.getLogger(__name__)


def fetch_vocabularies(folder: Folder, cache: str | None) -> None:
    if files.is_url(folder.path):
        with loading(Loading(cache)), suppress(OSError):
            _copy_missing(folder.path / _VOCABULARIES, cache_folder() / _VOCABULARIES)


def offer_vocabularies(folder: Folder, vocabularies: Iterable[Path]) -> None:
    for path in vocabularies if files.is_url(folder.path) else ():
        if path.parent.name == _VOCABULARIES:
            _copy_missing(path.parent, folder.path / _VOCABULARIES, {path.name})


@contextmanager
def compilation_cache(folder: Folder) -> Iterator[None]:
    """JAX keeps what is compiled in here, unless the user has set up a cache for it."""
    home = None
    with suppress(OSError):  # Without a cache folder, a run that needs none still works.
        home = cache_folder() / "compiled"
    # GPU hosts share out the tuning of kernels, and wait a day for one another's results. A host
    # that found the program in its cache would send none, and JAX fills only one host's cache.
    may_hang = hosts.count() > 1 and devices.platform() == "gpu"
    if not home or may_hang or jax.config.values["jax_compilation_cache_dir"]:
        yield
        return
    # A CPU's programs use the instructions of the processor that compiled them.
    kind = digest([instructions() if devices.platform() == "cpu" else devices.platform()], 8)
    shared = folder.path / "compiled" / kind if files.is_url(folder.path) else None
    local = home / digest([shared or kind], 16)
    if shared:
        _copy_missing(shared, local)
    # With XLA's own caches, the folder's path would be part of each entry's key.
    wanted = {
        "jax_compilation_cache_dir": str(local),
        "jax_persistent_cache_enable_xla_caches": "",
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    before = {name: jax.config.values[name] for name in wanted}
    _configure(wanted)
    try:
        yield
    finally:
        _configure(before)
    # Only the host that started the job has new programs, and on a TPU pod it may have any index.
    if shared:
        _copy_missing(local, shared)


def _configure(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    jax_cache.reset_cache()


def _copy_missing(
    source: files.Location, target: files.Location, only: set[str] | None = None
) -> None:
    def copy(name: str) -> None:
        files.write_bytes(target / name, (source / name).read_bytes())

    try:
        names = {name for name in files.names_in(source) if not name.startswith(".")}
        names &= names if only is None else only
        files.in_parallel(copy, sorted(names - set(files.names_in(target)) if names else ()))
    except InputError:  # The bucket is out of reach, which whoever needs it will report.
        pass
    except OSError as error:
        _log.warning("Cannot copy %s to %s, so it will be made again: %s", source, target, error)
