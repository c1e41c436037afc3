"""`echo-bench target`"""

from functools import partial
from typing import Annotated, Any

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
    WorkloadName,
    changes,
)


def target(
    context: typer.Context,
    name: WorkloadName,
    out: Out,
    trials: Trials = None,
    confirm: Annotated[
        str, typer.Option(metavar="K", help="The new seeds to rerun the winner on.")
    ] = "5",
    share: Annotated[
        str, typer.Option(metavar="S", help="The share of the budget that reruns get to meet it.")
    ] = "0.75",
    space: SpaceFile = None,
    grid: Grid = None,
    distributed: Distributed = False,
    max_hours: MaxHours = None,
    data: DataPath = None,
    cache: Cache = None,
    seed: Seed = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Propose a target from a tuned baseline and its reruns.

    With --grid variant=A,B each variant gets one. Of other studied values, the best counts.
    """
    from echo_bench import values
    from echo_bench.api import target as api
    from echo_bench.cli.printing import print_json
    from echo_bench.cli.running import displayed

    flags = {"trials": trials, "space": space, "data": data, "cache": cache, "seed": seed}
    changed = changes(sets, grid, confirm=values.whole(1)("--confirm", confirm), **flags)
    with displayed(context, out, distributed=distributed, max_hours=max_hours) as run:
        document = api.target(name, changed, share, run)
    if document:
        (print_json if as_json else _print)(document)


def _print(document: dict[str, Any]) -> None:
    from echo_bench.cli.printing import print_table, print_warnings
    from echo_bench.report import tables

    number = partial(tables.number, form=".4g")
    share, variants = f"{document['share']:.0%}", document["variants"]
    print(f"{document['workload']}: the baseline's best {document['metric']}\n")
    header = ["variant", "tuned", "reruns", "median", f"reruns within {share}", "target", "now"]
    rows = [
        [
            each["variant"],
            number(each["best"]),
            " ".join(map(number, each["reruns"])),
            number(each.get("median")),
            " ".join(map(number, each.get("reruns_within_share", ()))),
            *(number(each.get(key)) for key in ("target", "current_target")),
        ]
        for each in variants
    ]
    print_table(header, rows)
    if document["target"] is None:
        print("\nNo target can be proposed: the baseline or a rerun is unfinished, or diverged.")
    else:
        print(
            f"\nEvery rerun met the target within {share} of the budget. Put it in the workload, "
            f"or use --set target={document['target']:g}\nThe median is what AlgoPerf would take."
        )
    print_warnings(document["warnings"])
