"""`profile`: measures a workload or a loader, and says what to do about it."""

import logging
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from echo_bench import values
from echo_bench.api.running import Run, running
from echo_bench.config.request import Changes, resolve
from echo_bench.echoing.arm import Arm, Where
from echo_bench.errors import InputError
from echo_bench.profiling import advice, loaders, prediction, remedies
from echo_bench.profiling.caching import how_to_cache
from echo_bench.profiling.figure import write_profile
from echo_bench.profiling.remedies import Remedy
from echo_bench.profiling.stages import Stages
from echo_bench.profiling.subjects import LoaderSubject, WorkloadSubject
from echo_bench.report.comparison import comparisons
from echo_bench.report.prediction import check_finished
from echo_bench.report.results import Results
from echo_bench.storage.files import as_path
from echo_bench.study.folder import Folder
from echo_bench.training import devices

Subject = WorkloadSubject | LoaderSubject
_PILOT = {"searches": 3, "trials": 8}
_NO_WINNERS = (
    "Not every search of the pilot reached the target, so it tells nothing. Ease the target or "
    "raise the budget with --set."
)
_log = logging.getLogger(__name__)


def profile(
    name: str,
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
    if results := Results.read(Folder(study)) if study else None:
        check_finished(results)
    subject = _subject(name, changes, step_time, results)
    stages = subject.measure(duration)
    # Examples that cannot be stacked cannot be mixed.
    ragged = isinstance(subject, LoaderSubject) and subject.columns is None
    found = advice.advise(stages, (Where.BATCH,)) if ragged else advice.advise(stages)
    rows = loaders.compare(subject, duration / 4) if compare_loaders else None
    notes, offered = list(_caveats(subject)), []
    if found["arm"]:
        offered += loaders.faster_readings(subject, stages, rows, duration / 4)
    if pilot and found["arm"]:
        results = _run_pilot(name, changes, found["arm"], pilot)
        notes += [] if results else [_NO_WINNERS]
    device_seconds = partial(subject.device_seconds, seconds=duration)
    predicted = prediction.predict(results, stages, device_seconds) if results else None
    judged = predicted if predicted and predicted["choice"] else None
    remedy = _remedy(subject, stages, found, judged, offered)
    arm = remedy.arm and Arm.parse(remedy.arm)
    times = {cell["label"]: cell["seconds"] for cell in predicted["cells"]} if predicted else {}
    document = {
        "name": subject.name,
        "devices": devices.describe(),
        **found,
        "arm": remedy.arm,
        "call": arm and advice.echo_call(arm, _buffer_size(subject, arm, results, judged)),
        "pilot": arm and _pilot_command(name if step_time is None else None, changes, arm),
        "prediction": predicted,
        "recommendation": remedies.as_document(remedy, times[judged["plain"]] if judged else None),
        "loaders": rows,
        "notes": notes,
    }
    write_profile(folder, document)
    _log.info("The figure is %s", folder / "profile.png")
    return document


def _subject(
    name: str, changes: Changes, step_time: float | str | None, study: Results | None
) -> Subject:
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


def _run_pilot(name: str, changes: Changes, arm: str, run: Run) -> Results | None:
    """It is an ordinary study, so the same command resumes it."""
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
    caching = how_to_cache(subject)
    if predicted:
        studied = remedies.of_study(predicted, caching or "Cache the data.")
        return remedies.choose([*offered, studied], studied)
    echoing = remedies.echo(stages, Arm.parse(found["arm"]))
    cached = [remedies.cache(stages, caching, subject.most_epochs)] if caching else []
    little = remedies.nothing("The device waits so little that no remedy is likely to repay you.")
    return remedies.choose([*offered, *cached, echoing], little)


def _buffer_size(
    subject: Subject, arm: Arm, results: Results | None, predicted: dict[str, Any] | None
) -> int:
    """That of the cell which is recommended, if one is."""
    cells = (
        [x for x in results.cells if x.label == predicted["choice"]]
        if results and predicted
        else []
    )
    for settings in (x.cell.settings for x in cells):
        return settings.batch_buffer_size if arm.where.whole_batches else settings.buffer_size
    return 1 if arm.where.whole_batches else subject.buffer_size


def _pilot_command(name: str | None, changes: Changes, arm: Arm) -> str:
    words = ["echo-bench", "sweep", name or "YOUR_WORKLOAD.py"]
    for key, value in changes.items():
        words += [f"--{key}", value] if key in ("data", "cache") else ["--set", f"{key}={value}"]
    sizes = " ".join(f"--{key} {value}" for key, value in _PILOT.items())
    return f"{shlex.join(words)} --arms none,{arm} {sizes} --confirm 1 --out runs/pilot"


def _caveats(subject: Subject) -> Iterator[str]:
    if isinstance(subject, LoaderSubject):
        yield (
            "If the loader augments, its repeats are identical, which helps less. Move the "
            "augmentation into echo's `transform`, or into the step."
        )
        return
    yield from subject.workload.notes
    if devices.platform() == "cpu":
        yield "The step ran on the CPU. On an accelerator it is shorter, and R is larger."
