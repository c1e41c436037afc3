"""Measures a workload or a loader, and says what to do about it."""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from echo_bench.config.request import Request
from echo_bench.data.cache import cache_folder, caching_in
from echo_bench.data.origins import remote_bytes
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.memory import host_memory
from echo_bench.errors import InputError, format_bytes
from echo_bench.profiling import advice, loaders, prediction
from echo_bench.profiling.subjects import LoaderSubject, WorkloadSubject
from echo_bench.report.results import Results
from echo_bench.storage.files import is_url
from echo_bench.training import devices

# Another loader is worth naming if it is faster by this ratio.
_BETTER = 1.25


def profile(
    what: Request | LoaderSubject,
    arguments: Sequence[str],
    seconds: float,
    study: Results | None,
    compare_loaders: bool,
) -> dict[str, Any]:
    """The document that `profile --json` prints. `arguments` tell `sweep` the same workload."""
    if study:
        prediction.check_finished(study)
    if isinstance(what, Request) and study:
        if study.study.workload != what.name:
            raise InputError(
                f"{study.where} is a study of {study.study.workload}, not {what.name}."
            )
        files = study.study.config["optimizer_files"] | what.config["optimizer_files"]
        what = replace(what, config=what.config | {"optimizer_files": files})
    subject = WorkloadSubject(what) if isinstance(what, Request) else what
    stages = subject.measure(seconds)
    # Examples that cannot be stacked cannot be mixed.
    ragged = isinstance(subject, LoaderSubject) and subject.columns is None
    found = advice.advise(stages, ("batch",)) if ragged else advice.advise(stages)
    arm = found["arm"] and Arm.parse(found["arm"])
    rows = loaders.compare(subject, seconds / 4) if compare_loaders else None
    notes = [*_caveats(subject), *_cures(rows or [])]
    notes += _caching(what, subject) if arm else []

    def device_seconds(cell: Any) -> tuple[float, float]:
        own = isinstance(subject, WorkloadSubject) and subject.device_seconds(cell, seconds)
        return own or (0, stages.step * cell.settings["batch_size"] / stages.batch_size)

    pilot = f"--arms none,{arm} --searches 3 --trials 8 --confirm 1 --out runs/pilot"
    return {
        "name": subject.name,
        "devices": devices.describe(),
        **found,
        "call": arm and advice.echo_call(arm, subject.buffer_size),
        "pilot": arm and f"echo-bench sweep {shlex.join(arguments)} {pilot}",
        "prediction": study and prediction.predict(study, stages, device_seconds),
        "loaders": rows,
        "notes": notes,
    }


def _caveats(subject: WorkloadSubject | LoaderSubject) -> Iterator[str]:
    if isinstance(subject, LoaderSubject):
        yield (
            "If the loader augments, its repeats are identical, which is the weaker arm. Move the "
            "augmentation into echo's `transform`, or into the step."
        )
        return
    yield from subject.rig.notes
    if devices.platform() == "cpu":
        yield "The step ran on the CPU. On an accelerator it is shorter, and R is larger."


def _caching(what: Request | LoaderSubject, subject: WorkloadSubject | LoaderSubject) -> list[str]:
    if isinstance(subject, LoaderSubject):
        size, room, where = subject.decoded_bytes, host_memory() / 2, "this machine's memory"
    elif isinstance(what, Request) and is_url(what.config["data"] or ""):
        with caching_in(what.config["cache"]):
            room, where = shutil.disk_usage(cache_folder()).free, "this machine's disk"
        size = remote_bytes(what.config["data"])
        where += ", where --cache DIR keeps it for tuning"
    else:
        train = subject.course.train
        size = train.source and len(train.source) * sum(x.nbytes for x in train.sample.values())
        room, where = host_memory() / 2, "this machine's memory once it is decoded"
    if not size or size > room:
        return []
    return [
        f"The data ({format_bytes(size)}) would fit a local cache, in {where}. Caching it may end "
        "the wait with no repeats at all."
    ]


def _cures(rows: list[dict[str, Any]]) -> Iterator[str]:
    if not rows:
        return
    usual = rows[0]
    alike = [
        x for x in rows if all(x[key] == usual[key] for key in ("storage", "batch_size", "classes"))
    ]
    best = max(alike, key=lambda row: row["with_step"])
    if (ratio := best["with_step"] / usual["with_step"]) < _BETTER:
        yield "No other loader or number of workers trains much faster on the same storage."
    else:
        yield (
            f"{best['loader']} with {best['workers']} workers trains {ratio:.2g} times as fast, "
            "with no repeats. Try that before echoing."
        )
