"""`echo-bench sweep`"""

from typing import Annotated

import typer

from echo_bench.cli.options import (
    Cache,
    DataPath,
    Distributed,
    Grid,
    Json,
    MaxHours,
    Out,
    Seed,
    Sets,
    SpaceFile,
    Trials,
    changes,
)


def sweep(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(
            metavar="WORKLOAD_OR_STUDY", help="A built-in name, or the path of a .py file."
        ),
    ],
    out: Out,
    arms: Annotated[
        str | None, typer.Option(metavar="A,B", help="Such as none,batch:2,before_augment:2.5.")
    ] = None,
    trials: Trials = None,
    searches: Annotated[
        str | None, typer.Option(metavar="K", help="Searches in each cell.")
    ] = None,
    space: SpaceFile = None,
    grid: Grid = None,
    no_prune: Annotated[
        bool, typer.Option("--no-prune", help="Let trials that cannot win run on.")
    ] = False,
    confirm: Annotated[
        str | None,
        typer.Option(metavar="K", help="Rerun each winner K times, alone and timed, on new seeds."),
    ] = None,
    confirm_full: Annotated[
        bool,
        typer.Option("--confirm-full", help="Rerun to the whole budget, then test once."),
    ] = False,
    earlier: Annotated[
        str | None,
        typer.Option("--from", metavar="DIR", help="Take over this study's unchanged cells."),
    ] = None,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Do part I of the work, as one of N workers.")
    ] = "0/1",
    distributed: Distributed = False,
    max_hours: MaxHours = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what the study can cost, and run nothing.")
    ] = False,
    step_time: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="For --dry-run: the time of one step.")
    ] = None,
    accelerators: Annotated[
        int, typer.Option(metavar="N", min=1, help="For --dry-run: the accelerators of a trial.")
    ] = 1,
    data: DataPath = None,
    cache: Cache = None,
    seed: Seed = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Tune every arm on its own, and compare them.

    The same command resumes. More trials, searches, arms or grid values extend the study.
    """
    changed = changes(
        sets,
        grid,
        arms=arms,
        trials=trials,
        searches=searches,
        space=space,
        prune=False if no_prune else None,
        confirm=confirm,
        confirm_full=confirm_full or None,
        data=data,
        cache=cache,
        seed=seed,
    )
    if dry_run:
        from echo_bench.cli.planning import print_estimate

        print_estimate(name, changed, out, step_time, accelerators, as_json)
        return
    from echo_bench.cli.report import show_results
    from echo_bench.cli.running import run_study

    if run_study(context, name, changed, out, distributed, max_hours, shard, earlier):
        show_results(out, as_json, write_unfinished=shard == "0/1")
