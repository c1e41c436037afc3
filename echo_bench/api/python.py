"""`echo_bench.sweep`: the command as a Python call, with its settings as keywords."""

import os
import signal
from collections.abc import Mapping
from typing import Any

from echo_bench.api import sweep as command
from echo_bench.api.running import Run
from echo_bench.config.request import resolve
from echo_bench.report.frames import LoadedStudy, load
from echo_bench.tuning.worker import Stopped


def sweep(
    name: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    from_: str | os.PathLike[str] | None = None,
    max_hours: float | None = None,
    shard: str | None = None,
    **settings: Any,
) -> LoadedStudy:
    """Runs what `echo-bench sweep` would, writes the report, and returns `load(out)`.

    The same call resumes or extends the study. Ctrl-C and SIGTERM first save a checkpoint, and
    then do what they would have done.

    Args:
        name: A built-in workload or study, or the path of a .py file.
        out: The folder that holds the study.
        from_: Another study, whose unchanged cells are taken over.
        max_hours: Stop, and return what there is, once the study has used this many
            accelerator-hours.
        shard: Such as "0/4": do that part of the work, as the first of four workers.
        **settings: What `--set` takes, such as `arms=["none", "batch:2"]`, `trials=8`,
            `data="photos"` or `grid={"batch_size": [32, 128]}`.
    """
    name, out, settings = os.fspath(name), os.fspath(out), _plain(settings)
    flags: dict[str, Any] = {"from_": from_, "max_hours": max_hours, "shard": shard}
    flags = _plain({key: value for key, value in flags.items() if value is not None})
    # A workload's option or hyperparameter of the same name goes first.
    for key in set(flags) & set(resolve(name).config.shared if flags else ()):
        settings[key] = flags.pop(key)
    part = str(flags.pop("shard", "0/1"))
    arguments = (f"{key}={x!r}" for key, x in {"out": out, **flags, **settings}.items())
    call = f"echo_bench.sweep({', '.join([repr(name), *arguments])})"
    run = Run(out, call, max_hours=flags.get("max_hours"), shard=part, earlier=flags.get("from_"))
    try:
        if report := command.sweep(name, settings, run):
            return LoadedStudy(report.studies[0])
    except Stopped as stop:
        signal.raise_signal(signal.SIGINT if stop.reason == "interrupted" else signal.SIGTERM)
    return load(out)


def _plain(value: Any) -> Any:
    """Paths, tuples and NumPy's values as the text, lists and numbers that a study can store."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
