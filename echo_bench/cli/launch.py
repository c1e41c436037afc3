"""`echo-bench launch`"""

import inspect
import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from echo_bench.cli.options import Json, StudyFolder, changes
from echo_bench.cli.sweep import sweep
from echo_bench.errors import InputError

if TYPE_CHECKING:
    from echo_bench.cluster.job import Job
    from echo_bench.cluster.launch import Launch

app = typer.Typer(help="Run a sweep on Slurm or on TPU pods.", no_args_is_help=True)

_NOT_FOR_WORKERS = (
    "context",
    "shard",
    "distributed",
    "dry_run",
    "step_time",
    "accelerators",
    "as_json",
)
_SETTINGS = ("arms", "trials", "searches", "space", "data", "seed", "confirm", "cache")


def _option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **more)


Workers = Annotated[int, _option("N", "Workers that share the study.", min=1, max=1000)]
Runtime = Annotated[str | None, _option("VERSION", "The TPU runtime. By default, the type's own.")]
Include = Annotated[list[str] | None, _option("PATH", "Also send this file or folder to hosts.")]
With = Annotated[list[str] | None, _option("PACKAGE", "Also install this on hosts.", "--with")]
Spot = Annotated[bool, typer.Option(help="Use capacity that is cheaper and can be preempted.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Create pods without asking.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print what would run, and run nothing.")]


def _launcher(command: Callable[..., None]) -> Callable[..., None]:
    """Registers a command that also takes the options of `sweep`, which arrive in `**study`."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    shared = [
        x for x in inspect.signature(sweep).parameters.values() if x.name not in _NOT_FOR_WORKERS
    ]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return app.command()(command)


@_launcher
def slurm(
    context: typer.Context,
    workers: Workers = 1,
    nodes: Annotated[int, _option("N", "Nodes that train each trial together.", min=1)] = 1,
    gpus: Annotated[str | None, _option("[TYPE:]N", "GPUs on each node.")] = None,
    cpus: Annotated[int | None, _option("N", "CPU cores on each node.", min=1)] = None,
    partition: Annotated[str | None, _option("NAME", "Slurm's partition.")] = None,
    time: Annotated[str | None, _option("LIMIT", "A worker requeues itself before this.")] = None,
    sbatch: Annotated[list[str] | None, _option("OPTION", "Such as --sbatch=--mem=64G.")] = None,
    dry_run: DryRun = False,
    **study: Any,
) -> None:
    """Submit a sweep as a job array. Running this again submits the workers that have stopped."""
    from echo_bench.cluster.slurm import Slurm, log_folder

    job = _job(context, study)
    asked = {"gpus-per-node": gpus, "cpus-per-task": cpus, "partition": partition, "time": time}
    options = [f"--{name}={value}" for name, value in asked.items() if value] + (sbatch or [])
    launch = Slurm(**_of(job, workers), log_folder=log_folder(job), nodes=nodes, sbatch=options)
    _start(launch, job, dry_run, yes=True)


@_launcher
def tpu(
    context: typer.Context,
    project: Annotated[str, _option("ID", "The cloud project.", envvar="CLOUDSDK_CORE_PROJECT")],
    zone: Annotated[str, _option("NAME", "Such as us-east5-b.", envvar="CLOUDSDK_COMPUTE_ZONE")],
    accelerator: Annotated[str | None, _option("TYPE", "Create pods, such as v6e-16.")] = None,
    existing: Annotated[str | None, _option("A,B", "Use these pods, one worker on each.")] = None,
    workers: Workers = 1,
    spot: Spot = False,
    runtime: Runtime = None,
    service_account: Annotated[str | None, _option("EMAIL", "Who new pods run as.")] = None,
    account_check: Annotated[
        bool, typer.Option(help="Check that pods may delete themselves.")
    ] = True,
    create_flag: Annotated[list[str] | None, _option("OPTION", "For gcloud's `create`.")] = None,
    internal_ip: Annotated[
        bool, typer.Option("--internal-ip", help="For ssh to --existing.")
    ] = False,
    include: Include = None,
    packages: With = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    **study: Any,
) -> None:
    """Run a sweep on TPU pods, through gcloud. After a preemption, run this again."""
    if (accelerator is None) == (existing is None):
        raise InputError("Give either --accelerator, to create pods, or --existing, to use yours.")
    if existing and (workers > 1 or spot or runtime or service_account or create_flag):
        raise InputError(
            "--workers, --spot, --runtime, --service-account and --create-flag describe new pods. "
            "Leave them out: each pod in --existing is one worker."
        )
    if internal_ip and not existing:
        raise InputError("--internal-ip is for --existing. Use --create-flag=--internal-ips.")
    from echo_bench.cluster.bundle import pack
    from echo_bench.cluster.existing import ExistingPods
    from echo_bench.cluster.queued import QueuedPods

    job = pack(_job(context, study), include or (), packages or ())
    launch: Launch
    if existing is not None:
        pods = [pod.strip() for pod in existing.split(",")]
        launch = ExistingPods(
            **_of(job, len(pods)), project=project, zone=zone, pods=pods, internal_ip=internal_ip
        )
    else:
        launch = QueuedPods(
            **_of(job, workers),
            project=project,
            zone=zone,
            accelerator=accelerator or "",
            runtime=runtime,
            spot=spot,
            service_account=service_account,
            create_flags=create_flag or [],
            check_account=account_check,
        )
    _start(launch, job, dry_run, yes)


@_launcher
def sky(
    context: typer.Context,
    accelerator: Annotated[str, _option("TYPE", "The pods' type, such as v6e-16.")],
    zone: Annotated[str | None, _option("NAME", "By default, any that has capacity.")] = None,
    workers: Workers = 1,
    spot: Spot = True,
    runtime: Runtime = None,
    include: Include = None,
    packages: With = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    **study: Any,
) -> None:
    """Run a sweep on spot TPU pods that SkyPilot relaunches after each preemption."""
    from echo_bench.cluster.bundle import pack
    from echo_bench.cluster.sky import Sky

    job = pack(_job(context, study), include or (), packages or ())
    launch = Sky(
        **_of(job, workers), accelerator=accelerator, runtime=runtime, spot=spot, zone=zone
    )
    _start(launch, job, dry_run, yes)


@app.command()
def status(folder: StudyFolder, as_json: Json = False) -> None:
    """Show the state of a launch's workers. `echo-bench status` shows the study's."""
    from echo_bench.cli.printing import print_json, print_table
    from echo_bench.cluster.launching import find

    launch = find(folder)
    workers = launch.status()
    if as_json:
        print_json({"kind": launch.kind, "workers": [vars(worker) for worker in workers]})
        return
    rows = [[str(each.index), each.name, each.state, each.detail] for each in workers]
    print_table(["worker", "name", "state", ""], rows, text_columns=4)


@app.command()
def logs(
    folder: StudyFolder,
    worker: Annotated[int | None, _option("I", "Only this worker's.", min=0)] = None,
    lines: Annotated[int, _option("N", "The last lines of each log, or 0 for all.", min=0)] = 40,
) -> None:
    """Print the workers' logs."""
    from echo_bench.cli.printing import note
    from echo_bench.cluster.launching import find

    launch = find(folder)
    if worker is not None and worker >= launch.workers:
        raise InputError(f"--worker is {worker}, but the workers are 0 to {launch.workers - 1}.")
    for index in range(launch.workers) if worker is None else [worker]:
        found = list(launch.logs(index))
        if not found:
            note(f"Worker {index} has no log yet.")
        for name, text in found:
            print(f"==> {name} <==", *text.splitlines()[-lines:], "", sep="\n")


@app.command()
def cancel(folder: StudyFolder, dry_run: DryRun = False) -> None:
    """Stop a launch's workers, and delete the pods that it created. The study is kept."""
    from echo_bench.cli.printing import note
    from echo_bench.cluster import launching

    commands = launching.find(folder).cancel()
    if not commands:
        note("Nothing is running, and nothing is left to delete.")
    elif dry_run:
        print(*commands, sep="\n")
    else:
        for command in launching.cancel(commands):
            note(f"$ {command}")


def _job(context: typer.Context, study: dict[str, Any]) -> "Job":
    from echo_bench.cluster.job import make_job

    name, out = study.pop("name"), study.pop("out")
    settings = {key: study.pop(key) for key in _SETTINGS}
    settings["confirm_full"] = study.pop("confirm_full") or None
    prune = False if study.pop("no_prune") else None
    changed = changes(study.pop("sets"), study.pop("grid"), **settings, prune=prune)
    flags = {parameter.name: parameter.opts[0] for parameter in context.command.params}
    given = {key: value for key, value in study.items() if value is not None and value is not False}
    options = {flags[key]: None if value is True else str(value) for key, value in given.items()}
    return make_job(name, out, changed, options)


def _of(job: "Job", workers: int) -> dict[str, Any]:
    return {"out": job.out, "name": job.name, "tag": job.tag, "workers": workers}


def _start(launch: "Launch", job: "Job", dry_run: bool, yes: bool) -> None:
    from echo_bench.cli.launch_printing import print_plan
    from echo_bench.cli.printing import note
    from echo_bench.cluster import launching

    plan = (launching.first_plan if dry_run else launching.plan)(launch, job)
    if not plan.workers:
        note("Every worker is running, waiting or done, so there is nothing to start.")
        return
    note(launch.describe(plan.workers))
    if job.packed:
        note(f"Your files to send: {', '.join(job.packed)}")
    if dry_run:
        print_plan(plan)
        return
    if launch.billed and not yes:
        if not sys.stdin.isatty():
            raise InputError(
                "Creating pods costs money, and there is no terminal to ask. Add --yes."
            )
        typer.confirm("Go ahead?", abort=True, err=True)
    for command in plan.carry_out():
        note(f"$ {command}")
    print(f"Launched. Follow it with: echo-bench launch status {shlex.quote(launch.out)}")
