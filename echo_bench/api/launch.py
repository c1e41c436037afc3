"""Runs a sweep on a cluster, and finds its workers again from the study's folder.

`launch(plan(Slurm(workers=8), "cifar10", "runs/cifar10"))` submits a sweep. It takes two steps so
that a caller can show the plan, and ask, before anything costs money.
"""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax

from echo_bench import values
from echo_bench.cluster.commands import Command, CommandError
from echo_bench.cluster.engine import Engine, Launch, Worker
from echo_bench.cluster.engines import ENGINES
from echo_bench.cluster.job import Job, located
from echo_bench.config import revision
from echo_bench.config.cells import Hardware, expand
from echo_bench.config.request import resolve
from echo_bench.errors import InputError
from echo_bench.storage import files
from echo_bench.study.folder import Folder


@dataclass(frozen=True)
class Plan:
    """The files to store and the commands to run, to start `workers`."""

    launch: Launch
    job: Job
    files: dict[str, str | bytes]
    workers: Sequence[Worker]
    commands: Sequence[Command]


def plan(
    engine: Engine,
    study: str,
    out: str,
    changes: Mapping[str, Any] | None = None,
    options: Mapping[str, str | None] | None = None,
    *,
    dry_run: bool = False,
) -> Plan:
    """Checks a sweep, and plans to start those of its workers that are neither alive nor done.

    `changes` are settings, such as {"trials": 20}, and `options` are other flags of `sweep`, such
    as {"--max-hours": "40"}. A dry run contacts nothing, and plans as if no worker had started.
    """
    job = engine.pack(make_job(study, out, changes or {}, options or {}))
    new = engine.launch(job)
    if new.workers < 1:
        raise InputError(f"--workers is {new.workers}, but must be at least 1.")
    hardware = Hardware(*new.size())
    _check_settings(job, hardware)
    needed, workers = new.files(job), new.unstarted()
    if dry_run:
        revision.draft(job.request, None, job.out, hardware)
        return Plan(new, job, needed, workers, new.start(workers))
    _check_stored(job, hardware)
    earlier = _find(new.out) if _record_path(new.out).exists() else new
    leftovers = [] if earlier == new else _leftovers(earlier)
    # The record of an equal launch knows better where its workers were started.
    found = (earlier if earlier == new else new).status()
    workers = [worker for worker in found if not worker.alive and not worker.done]
    if not workers:
        return Plan(new, job, needed, [], [])
    commands = [command for command in new.fitted().start(workers) if command not in leftovers]
    new.check(job)
    return Plan(new, job, needed, workers, [*leftovers, *commands])


def launch(plan: Plan, on_command: Callable[[Command], object] = lambda _: None) -> None:
    """Carries out a plan. `on_command` is given each command before it runs."""
    if not plan.workers:
        return
    # The record comes first, so that whatever gets created can be found and cancelled.
    record = {"kind": plan.launch.kind, **asdict(plan.launch)}
    files.write_json(_record_path(plan.launch.out), record)
    with tempfile.TemporaryDirectory() as folder:
        for name, content in plan.files.items():
            raw = content.encode() if isinstance(content, str) else content
            files.write_bytes(files.as_path(f"{plan.launch.out}/launch/{name}"), raw)
            Path(folder, name).write_bytes(raw)
        for command in plan.commands:
            on_command(command)
            command.run(Path(folder))


def status(out: str) -> dict[str, Any]:
    """The kind of the latest launch into a study's folder, and the state of each worker."""
    found = _find(out)
    return {"kind": found.kind, "workers": [asdict(worker) for worker in found.status()]}


def logs(out: str, worker: int | None = None) -> Iterator[tuple[int, dict[str, str]]]:
    """Each worker's index and its logs by name, oldest first, read one worker at a time."""
    found = _find(out)
    if worker is not None and not 0 <= worker < found.workers:
        raise InputError(f"--worker is {worker}, but the workers are 0 to {found.workers - 1}.")
    indices = range(found.workers) if worker is None else [worker]
    return ((index, dict(found.logs(index))) for index in indices)


def cancel(
    out: str, on_command: Callable[[Command], object] = lambda _: None, *, dry_run: bool = False
) -> list[Command]:
    """Stops the workers and deletes the pods made for them. Returns the commands that do so."""
    commands, failures = _find(out).cancel(), []
    if dry_run:
        return commands
    for command in commands:
        on_command(command)
        try:
            command.run()
        except CommandError as error:
            # The other commands still run, so that no more pods are billed than must be.
            failures.append(str(error))
    if failures:
        raise CommandError("\n".join(failures))
    return commands


def make_job(
    study: str, out: str, changes: Mapping[str, Any], options: Mapping[str, str | None]
) -> Job:
    """Checks a sweep's command line against its workload."""
    # A workload may make an array as it loads, which must not claim this machine's accelerator.
    jax.config.update("jax_platforms", "cpu")
    request = resolve(study, changes)
    if study.startswith("-"):
        study = f"./{study}"
    return Job(study, located(out), changes, options, request, str(Path.cwd()))


def _check_settings(job: Job, hardware: Hardware) -> None:
    """Refuses what the sweep would refuse in a new folder. It reads no data and no bucket."""
    expand(job.request.workload, job.request.config, hardware)
    if (hours := job.options.get("--max-hours")) is not None:
        values.positive("--max-hours", hours)


def _check_stored(job: Job, hardware: Hardware) -> None:
    """Refuses data that is missing, and a job that the study in its folder would refuse."""
    request, data = job.request, job.request.config.execution.data
    if data and files.is_url(data) and not files.as_path(data).exists():
        raise InputError(f"--data {data} does not exist. Check the path.")
    if earlier := job.options.get("--from"):
        Folder(earlier).read_study()
    stored = Folder(job.out).find_study()
    study = revision.draft(request, stored, job.out, hardware)
    if stored:
        source = request.fingerprints()
        cells = [replace(cell, fingerprints=source) for cell in study.cells]
        revision.merged(replace(study, cells=cells), stored, job.out)


def _find(out: str) -> Launch:
    """The latest launch into a study's folder."""
    path = _record_path(located(out))
    if not path.exists():
        raise InputError(f"Nothing was launched into {out}. Give the --out of `echo-bench launch`.")
    kinds = {each.kind: each for engine in ENGINES.values() for each in engine.launches}
    try:
        record = json.loads(path.read_bytes())
        return kinds[record.pop("kind")](**record)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged, or another version's. Stop its jobs yourself, and delete it."
        ) from error


def _leftovers(earlier: Launch) -> list[Command]:
    """Deletes what is left of a different, earlier launch, which the new record will not name."""
    try:
        alive = [worker.name for worker in earlier.status() if worker.alive]
    except (InputError, CommandError) as error:
        raise InputError(
            f"Cannot tell whether the earlier launch into {earlier.out} has ended. If it has, "
            f"delete {_record_path(earlier.out)}. The cause: {error}"
        ) from error
    if alive:
        raise InputError(
            f"A launch with other options or code is still at work in {earlier.out} "
            f"({', '.join(alive)}). Wait for it, or stop it with `echo-bench launch cancel`."
        )
    return earlier.cancel()


def _record_path(out: str) -> files.Location:
    return files.as_path(out) / "launch" / "launch.json"
