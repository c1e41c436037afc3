"""Starts the workers that a launch lacks, and finds a launch again from its study's folder."""

import dataclasses
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from echo_bench.cluster.commands import Command, CommandError
from echo_bench.cluster.existing import ExistingPods
from echo_bench.cluster.job import Job, check_settings, check_stored, located
from echo_bench.cluster.launch import Launch, Worker
from echo_bench.cluster.queued import QueuedPods
from echo_bench.cluster.sky import Sky
from echo_bench.cluster.slurm import Slurm
from echo_bench.errors import InputError
from echo_bench.storage import files

_KINDS: dict[str, type[Launch]] = {x.kind: x for x in (Slurm, QueuedPods, ExistingPods, Sky)}


@dataclass(frozen=True)
class Plan:
    """The files to store and the commands to run, to start `workers`."""

    launch: Launch
    files: dict[str, str | bytes]
    workers: Sequence[Worker]
    commands: Sequence[Command]

    def carry_out(self) -> Iterator[Command]:
        """Yields each command before it runs."""
        # The record comes first, so that whatever gets created can be found and cancelled.
        record = {"kind": self.launch.kind, **dataclasses.asdict(self.launch)}
        files.write_json(files.as_path(_record_path(self.launch.out)), record)
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self.files.items():
                raw = content.encode() if isinstance(content, str) else content
                files.write_bytes(files.as_path(f"{self.launch.out}/launch/{name}"), raw)
                Path(folder, name).write_bytes(raw)
            for command in self.commands:
                yield command
                command.run(Path(folder))


def first_plan(launch: Launch, job: Job) -> Plan:
    """The plan when no worker has been started. Making it contacts nothing."""
    check_settings(job, launch.hardware())
    workers = launch.unstarted()
    return Plan(launch, launch.files(job), workers, launch.start(workers))


def plan(launch: Launch, job: Job) -> Plan:
    """The plan that starts those workers that are neither alive nor done."""
    needed = first_plan(launch, job).files
    check_stored(job, launch.hardware())
    leftovers = _leftovers(launch)
    workers = [worker for worker in launch.status() if not worker.alive and not worker.done]
    if not workers:
        return Plan(launch, needed, [], [])
    commands = [command for command in launch.start(workers) if command not in leftovers]
    launch.check(job)
    return Plan(launch, needed, workers, [*leftovers, *commands])


def find(out: str) -> Launch:
    """The latest launch into a study's folder."""
    path = files.as_path(where := _record_path(located(out)))
    if not path.exists():
        raise InputError(f"Nothing was launched into {out}. Give the --out of `echo-bench launch`.")
    try:
        record = json.loads(path.read_bytes())
        return _KINDS[record.pop("kind")](**record)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{where} is damaged, or another version's. Stop its jobs yourself, and delete it."
        ) from error


def cancel(commands: Sequence[Command]) -> Iterator[Command]:
    """Yields each command before it runs. One that fails leaves no other pod running."""
    failures = []
    for command in commands:
        yield command
        try:
            command.run()
        except CommandError as error:
            failures.append(str(error))
    if failures:
        raise CommandError("\n".join(failures))


def _leftovers(launch: Launch) -> list[Command]:
    """Deletes what is left of a different, earlier launch, which the new record will not name."""
    where = _record_path(launch.out)
    if not files.as_path(where).exists() or (earlier := find(launch.out)) == launch:
        return []
    try:
        alive = [worker.name for worker in earlier.status() if worker.alive]
    except (InputError, CommandError) as error:
        raise InputError(
            f"Cannot tell whether the earlier launch into {launch.out} has ended. If it has, "
            f"delete {where}. The cause: {error}"
        ) from error
    if alive:
        raise InputError(
            f"A launch with other options or code is still at work in {launch.out} "
            f"({', '.join(alive)}). Wait for it, or stop it with `echo-bench launch cancel`."
        )
    return earlier.cancel()


def _record_path(out: str) -> str:
    return f"{out}/launch/launch.json"
