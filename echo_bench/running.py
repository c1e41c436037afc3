"""Runs a study from Python."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from echo_bench.config.request import resolve
from echo_bench.report.frames import LoadedStudy
from echo_bench.report.results import Results
from echo_bench.report.summary import summarize
from echo_bench.report.writing import write_report
from echo_bench.study.folder import Folder
from echo_bench.study.tables import write_tables
from echo_bench.tuning.sweep import Sweep

_log = logging.getLogger(__name__)


def sweep(
    name: str | os.PathLike[str], *, out: str | os.PathLike[str], **settings: Any
) -> LoadedStudy:
    """Runs what `echo-bench sweep` would, writes the report, and returns `load(out)`.

    The same call resumes or extends the study.

    Args:
        name: A built-in workload or study, or the path of a .py file.
        out: The folder that holds the study.
        **settings: What `--set` takes, such as `arms=["none", "batch:2"]`, `trials=8`,
            `data="photos"` or `grid={"batch_size": [32, 128]}`.
    """
    folder = Folder(os.fspath(out))
    given = {"out": os.fspath(out), **_plain(settings)}
    call = ", ".join([repr(os.fspath(name)), *(f"{key}={x!r}" for key, x in given.items())])
    request = resolve(os.fspath(name), _plain(settings))
    run = Sweep(request, folder, command=f"echo_bench.sweep({call})")
    run.prepare()
    for sentence in run.rig.notes:
        _log.warning(sentence)
    run.run(lambda progress: None, lambda race: None)
    if failures := [trial for race in run.races for trial in race.failures]:
        raise RuntimeError(
            f"{len(failures)} trial(s) failed, and the same call runs them again. "
            f"The first one's error:\n{failures[0].error}"
        )
    results = Results.read(folder)
    write_tables(folder, results.study, results.stored)
    write_report(folder.report_path, [(results, summarize(results))])
    return LoadedStudy(results)


def _plain(value: Any) -> Any:
    """Paths, tuples and NumPy's values as the text, lists and numbers that a study can store."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
