"""`echo-bench sweep`, and `echo-bench demo`, which is one sweep."""

from typing import Annotated, Any

import typer

from echo_bench.cli import options
from echo_bench.cli.options import argument, changes, flag, option
from echo_bench.cli.printing import print_json, print_table, print_warnings, stdout_reserved
from echo_bench.cli.report import print_report
from echo_bench.errors import format_bytes
from echo_bench.report.tables import plural


def sweep(
    context: typer.Context,
    name: Annotated[
        str, argument("WORKLOAD_OR_STUDY", "A built-in name, or the path of a .py file.")
    ],
    out: options.Out,
    arms: Annotated[str | None, option("A,B", "Such as none,batch:2,before_augment:2.5.")] = None,
    trials: options.Trials = None,
    searches: Annotated[str | None, option("K", "Searches in each cell.")] = None,
    space: options.SpaceFile = None,
    grid: options.Grid = None,
    no_prune: Annotated[bool, flag("--no-prune", "Let trials that cannot win run on.")] = False,
    confirm: Annotated[
        str | None, option("K", "Rerun each winner K times, alone and timed, on new seeds.")
    ] = None,
    confirm_full: Annotated[
        bool, flag("--confirm-full", "Rerun to the whole budget, then test once.")
    ] = False,
    earlier: Annotated[
        str | None, option("DIR", "Take over this study's unchanged cells.", "--from")
    ] = None,
    shard: Annotated[str, option("I/N", "Do part I of the work, as one of N workers.")] = "0/1",
    distributed: options.Distributed = False,
    max_hours: options.MaxHours = None,
    dry_run: Annotated[
        bool, flag("--dry-run", "Print what the study can cost, and run nothing.")
    ] = False,
    step_time: Annotated[
        str | None, option("SECONDS", "For --dry-run: the time of one step.")
    ] = None,
    accelerators: Annotated[
        int, typer.Option(metavar="N", min=1, help="For --dry-run: the accelerators of a trial.")
    ] = 1,
    data: options.DataPath = None,
    cache: options.Cache = None,
    seed: options.Seed = None,
    sets: options.Sets = None,
    as_json: options.Json = False,
    tensorboard: options.Board = None,
    wandb: options.Wandb = None,
) -> None:
    """Tune every arm on its own, and compare them.

    The same command resumes. More trials, searches, arms or grid values extend the study.
    """
    extent = {"arms": arms, "trials": trials, "searches": searches, "confirm": confirm}
    others = {"space": space, "data": data, "cache": cache, "seed": seed}
    others |= {"tensorboard": tensorboard, "wandb": wandb}
    changed = changes(sets, grid, **extent, **others, confirm_full=confirm_full, no_prune=no_prune)
    if dry_run:
        _print_estimate(name, changed, out, step_time, accelerators, as_json)
        return
    from echo_bench.api import sweep as api
    from echo_bench.cli.running import displayed

    flags = {"distributed": distributed, "max_hours": max_hours, "shard": shard, "earlier": earlier}
    with displayed(context, out, **flags) as run:
        report = api.sweep(name, changed, run)
    if report:
        print_report(report, as_json)


def demo(
    context: typer.Context,
    out: options.Out = "runs/demo",
    seed: options.Seed = None,
    sets: options.Sets = None,
    as_json: options.Json = False,
) -> None:
    """Run a small, real study on the digits. It needs no download."""
    sweep(context, "demo", out, seed=seed, sets=sets, as_json=as_json)


def _print_estimate(
    name: str, changed: Any, out: str, step_time: str | None, accelerators: int, as_json: bool
) -> None:
    from echo_bench.api.estimate import estimate

    with stdout_reserved():
        document = estimate(name, changed, out, step_time, accelerators)
    if as_json:
        print_json(document)
        return
    cells = document["cells"]
    size = f"{plural(len(cells), 'cell')}, {plural(document['searches'], 'search')}"
    print(f"{document['workload']}: {size}\n")
    header = ["arm", "trials", "most steps", "most reads", "buffer a host", "accelerator-hours"]
    print_table(header, map(_row, [*cells, document | {"label": "all"}]))
    print(
        "\nThese are bounds for trials that run alone to their budget. Pruning and cohorts lower\n"
        "them; compiling, evaluation and replacing diverged trials come on top. Memory is for\n"
        f"one host a data shard, with shards={cells[0]['shards']}."
    )
    if step_time is None:
        print("For hours, give --step-time and --accelerators.")
    print_warnings(document["warnings"])


def _row(cell: dict[str, Any]) -> list[str]:
    memory, hours = cell.get("buffer_bytes_per_host"), cell["accelerator_hours"]
    return [
        cell["label"],
        *(f"{cell[key]:,}" for key in ("trials", "most_steps", "most_reads")),
        format_bytes(memory) if memory else "-",
        f"{hours:,.2f}" if hours else "-",
    ]
