"""`echo-bench sweep`"""

from typing import Annotated

import typer

from echo_bench.cli.options import DataPath, Json, Out, Seed, Sets, changes
from echo_bench.cli.report import report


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
    trials: Annotated[str | None, typer.Option(metavar="N", help="Trials in each search.")] = None,
    searches: Annotated[
        str | None, typer.Option(metavar="K", help="Searches in each cell.")
    ] = None,
    space: Annotated[
        str | None, typer.Option(metavar="FILE", help="A search space: a JSON file or a name.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=V1,V2", help="Study a setting, such as batch_size=32,128."),
    ] = None,
    no_prune: Annotated[
        bool, typer.Option("--no-prune", help="Let trials that cannot win run on.")
    ] = False,
    earlier: Annotated[
        str | None,
        typer.Option("--from", metavar="DIR", help="Take over this study's unchanged cells."),
    ] = None,
    data: DataPath = None,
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
        data=data,
        seed=seed,
    )
    from echo_bench.cli.running import plan_study, run_study

    run_study(plan_study(context, name, changed, out, earlier))
    report(out, as_json)
