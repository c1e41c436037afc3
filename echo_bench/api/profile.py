"""`profile`: measures a workload or a loader, and says what to do about it.

The light install can profile a loader, so whatever needs more is imported where it is used.
"""

from __future__ import annotations

import importlib.util
import logging
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from echo_bench import values
from echo_bench.echoing.arm import Arm
from echo_bench.errors import InputError
from echo_bench.profiling import advice, remedies
from echo_bench.profiling.own_loader import LoaderSubject
from echo_bench.profiling.remedies import Remedy
from echo_bench.profiling.stages import Stages
from echo_bench.storage.files import Location, as_path, write_json

if TYPE_CHECKING:
    from echo_bench.api.running import Run
    from echo_bench.config.request import Changes, Source
    from echo_bench.profiling.subjects import WorkloadSubject
    from echo_bench.report.results import Results

    Subject = WorkloadSubject | LoaderSubject

_PILOT = {"searches": 3, "trials": 8}
_NO_WINNERS = (
    "Not every search of the pilot reached the target, so it tells nothing. Ease the target or "
    "raise the budget with --set."
)
_log = logging.getLogger(__name__)


def profile(
    name: Source,
    changes: Changes,
    out: str,
    step_time: float | str | None,
    seconds: float | str,
    study: str | None,
    compare_loaders: bool,
    pilot: Run | None = None,
) -> dict[str, Any]:
    """The document that `profile --json` prints. `name` is a workload, or MODULE:FUNCTION.

    `pilot` says where to run a short study, which learns what a repeat is worth.
    """
    if (folder := as_path(out)).is_file():
        raise InputError(f"--out {out} is a file. Name a folder.")
    if pilot and (study or step_time is not None):
        raise InputError("--pilot trains a workload. It takes no loader, and no --study.")
    duration = values.positive("--seconds", seconds)
    results = _finished(study) if study else None
    subject = _subject(name, changes, step_time, results)
    stages = subject.measure(duration)
    found = advice.advise(stages)
    rows = _compare(subject, duration / 4) if compare_loaders else None
    notes, offered = list(subject.notes), []
    if found["arm"]:
        offered += remedies.faster_readings(subject.with_more_workers(), stages, rows, duration / 4)
    if pilot and found["arm"]:
        results = _run_pilot(name, changes, found["arm"], pilot)
        notes += [] if results else [_NO_WINNERS]
    predicted = _predict(results, subject, stages, duration) if results else None
    judged = predicted if predicted and predicted["choice"] else None
    remedy = _remedy(subject, stages, found, judged, offered)
    arm = remedy.arm and Arm.parse(remedy.arm)
    times = {cell["label"]: cell["seconds"] for cell in predicted["cells"]} if predicted else {}
    chosen = (
        x.cell for x in (results.cells if results else ()) if judged and x.label == judged["choice"]
    )
    document = {
        "name": subject.name,
        "devices": subject.devices,
        **found,
        "arm": remedy.arm,
        "call": arm and advice.echo_call(subject.source, next(chosen, None)),
        "pilot": arm and _pilot_command(name if step_time is None else None, changes, arm),
        "prediction": predicted,
        "recommendation": remedies.as_document(remedy, times[judged["plain"]] if judged else None),
        "loaders": rows,
        "notes": notes,
    }
    write_json(folder / "profile.json", document)
    if importlib.util.find_spec("matplotlib"):
        _draw(folder, document)
    return document


def _finished(study: str) -> Results:
    from echo_bench.report.prediction import check_finished
    from echo_bench.report.results import Results
    from echo_bench.study.folder import Folder

    check_finished(results := Results.read(Folder(study)))
    return results


def _compare(subject: Subject, seconds: float) -> list[dict[str, Any]]:
    from echo_bench.profiling.loaders import compare

    return compare(subject, seconds)


def _predict(results: Results, subject: Subject, stages: Stages, seconds: float) -> dict[str, Any]:
    from echo_bench.profiling.prediction import predict

    return predict(results, stages, partial(subject.device_seconds, seconds=seconds))


def _draw(folder: Location, document: dict[str, Any]) -> None:
    from echo_bench.profiling.figure import write_figure

    write_figure(folder, document)
    _log.info("The figure is %s", folder / "profile.png")


def _subject(
    name: Source, changes: Changes, step_time: float | str | None, study: Results | None
) -> Subject:
    if isinstance(name, str) and ":" in name and not Path(name).is_file():
        if step_time is None or changes:
            raise InputError(
                f"{name} is a loader: it needs --step-time, and takes no --data or --set."
            )
        return LoaderSubject(name, values.positive("--step-time", step_time))
    if step_time is not None:
        raise InputError("A workload's step is measured. Give --step-time with MODULE:FUNCTION.")
    from echo_bench.config.request import resolve
    from echo_bench.profiling.subjects import WorkloadSubject

    request = resolve(name, changes)
    if study and study.study.workload != request.name:
        raise InputError(f"{study.where} is a study of {study.study.workload}, not {request.name}.")
    return WorkloadSubject(request.with_files_of(study.study.config) if study else request)


def _run_pilot(name: Source, changes: Changes, arm: str, run: Run) -> Results | None:
    """It is an ordinary study, so the same command resumes it."""
    from echo_bench.api.running import running
    from echo_bench.report.comparison import comparisons
    from echo_bench.report.results import Results
    from echo_bench.study.folder import Folder

    with running(name, {**_PILOT, **changes, "arms": f"none,{arm}"}, run) as runner:
        runner.run(run.observer)
    results = Results.read(Folder(run.out))
    return results if comparisons(results) else None


def _remedy(
    subject: Subject,
    stages: Stages,
    found: dict[str, Any],
    predicted: dict[str, Any] | None,
    offered: list[Remedy],
) -> Remedy:
    if not found["arm"]:
        return remedies.nothing("Echoing cannot help here: the device hardly waits for its input.")
    caching = subject.how_to_cache()
    if predicted:
        studied = remedies.of_study(predicted, caching or "Cache the data.")
        return remedies.choose([*offered, studied], studied)
    echoing = remedies.echo(stages, Arm.parse(found["arm"]))
    cached = [remedies.cache(stages, caching, subject.most_epochs)] if caching else []
    little = remedies.nothing("The device waits so little that no remedy is likely to repay you.")
    return remedies.choose([*offered, *cached, echoing], little)


def _pilot_command(name: Source | None, changes: Changes, arm: Arm) -> str:
    words = ["echo-bench", "sweep", name if isinstance(name, str) else "YOUR_WORKLOAD.py"]
    for key, value in changes.items():
        words += [f"--{key}", value] if key in ("data", "cache") else ["--set", f"{key}={value}"]
    sizes = " ".join(f"--{key} {value}" for key, value in _PILOT.items())
    return f"{shlex.join(words)} --arms none,{arm} {sizes} --confirm 1 --out runs/pilot"
