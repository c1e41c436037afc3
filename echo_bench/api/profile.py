"""`profile`: measures a workload or a loader, and says what to do about it."""

import logging
import shlex
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from echo_bench import values
from echo_bench.config.request import Changes, resolve
from echo_bench.data.cache import cache_folder, caching_in
from echo_bench.data.origins import remote_bytes
from echo_bench.echoing.arm import Arm, Where
from echo_bench.echoing.buffer import row_bytes
from echo_bench.echoing.memory import host_memory
from echo_bench.errors import InputError, format_bytes
from echo_bench.profiling import advice, loaders, prediction
from echo_bench.profiling.figure import write_profile
from echo_bench.profiling.subjects import LoaderSubject, WorkloadSubject
from echo_bench.report.results import Results
from echo_bench.storage.files import as_path, is_url
from echo_bench.study.folder import Folder
from echo_bench.training import devices

# Another loader is worth naming if it is faster by this ratio.
_BETTER = 1.25
_log = logging.getLogger(__name__)


def profile(
    name: str,
    changes: Changes,
    out: str,
    step_time: float | str | None,
    seconds: float | str,
    study: str | None,
    compare_loaders: bool,
) -> dict[str, Any]:
    """The document that `profile --json` prints. `name` is a workload, or MODULE:FUNCTION."""
    if (folder := as_path(out)).is_file():
        raise InputError(f"--out {out} is a file. Name a folder.")
    duration = values.positive("--seconds", seconds)
    if results := Results.read(Folder(study)) if study else None:
        prediction.check_finished(results)
    subject = _subject(name, changes, step_time, results)
    stages = subject.measure(duration)
    # Examples that cannot be stacked cannot be mixed.
    ragged = isinstance(subject, LoaderSubject) and subject.columns is None
    found = advice.advise(stages, (Where.BATCH,)) if ragged else advice.advise(stages)
    arm = found["arm"] and Arm.parse(found["arm"])
    rows = loaders.compare(subject, duration / 4) if compare_loaders else None
    notes = list(_caveats(subject))
    notes += [_on_loaders(rows)] if rows else []
    notes += _caching(subject) if arm else []
    device_seconds = partial(subject.device_seconds, seconds=duration)
    words = ["echo-bench", "sweep", name if step_time is None else "YOUR_WORKLOAD.py"]
    for key, value in changes.items():
        words += [f"--{key}", value] if key in ("data", "cache") else ["--set", f"{key}={value}"]
    pilot = f"--arms none,{arm} --searches 3 --trials 8 --confirm 1 --out runs/pilot"
    document = {
        "name": subject.name,
        "devices": devices.describe(),
        **found,
        "call": arm and advice.echo_call(arm, subject.buffer_size),
        "pilot": arm and f"{shlex.join(words)} {pilot}",
        "prediction": results and prediction.predict(results, stages, device_seconds),
        "loaders": rows,
        "notes": notes,
    }
    write_profile(folder, document)
    _log.info("The figure is %s", folder / "profile.png")
    return document


def _subject(
    name: str, changes: Changes, step_time: float | str | None, study: Results | None
) -> WorkloadSubject | LoaderSubject:
    if ":" in name and not Path(name).is_file():
        if step_time is None or changes:
            raise InputError(
                f"{name} is a loader: it needs --step-time, and takes no --data or --set."
            )
        return LoaderSubject(name, values.positive("--step-time", step_time))
    if step_time is not None:
        raise InputError("A workload's step is measured. Give --step-time with MODULE:FUNCTION.")
    request = resolve(name, changes)
    if study and study.study.workload != request.name:
        raise InputError(f"{study.where} is a study of {study.study.workload}, not {request.name}.")
    return WorkloadSubject(request.with_files_of(study.study.config) if study else request)


def _caveats(subject: WorkloadSubject | LoaderSubject) -> Iterator[str]:
    if isinstance(subject, LoaderSubject):
        yield (
            "If the loader augments, its repeats are identical, which helps less. Move the "
            "augmentation into echo's `transform`, or into the step."
        )
        return
    yield from subject.workload.notes
    if devices.platform() == "cpu":
        yield "The step ran on the CPU. On an accelerator it is shorter, and R is larger."


def _caching(subject: WorkloadSubject | LoaderSubject) -> list[str]:
    if isinstance(subject, LoaderSubject):
        size, room, where = subject.decoded_bytes, host_memory() / 2, "this machine's memory"
    elif is_url(data := subject.execution.data or ""):
        with caching_in(subject.execution.cache):
            room, where = shutil.disk_usage(cache_folder()).free, "this machine's disk"
        size = remote_bytes(data)
        where += ", where --cache DIR keeps it for tuning"
    else:
        train = subject.trainer.train
        size = train.source and len(train.source) * row_bytes(train.sample.values())
        room, where = host_memory() / 2, "this machine's memory once it is decoded"
    if not size or size > room:
        return []
    return [
        f"The data ({format_bytes(size)}) would fit a local cache, in {where}. Caching it may end "
        "the wait with no repeats at all."
    ]


def _on_loaders(rows: list[dict[str, Any]]) -> str:
    usual, same = rows[0], ("storage", "batch_size", "classes")
    alike = [row for row in rows if all(row[key] == usual[key] for key in same)]
    best = max(alike, key=lambda row: row["with_step"])
    if (ratio := best["with_step"] / usual["with_step"]) < _BETTER:
        return "No other loader or number of workers trains much faster on the same storage."
    return (
        f"{best['loader']} with {best['workers']} workers trains {ratio:.2g} times as fast, "
        "with no repeats. Try that before echoing."
    )
