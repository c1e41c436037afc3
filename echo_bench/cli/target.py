"""`echo-bench target`"""

from functools import partial
from typing import Annotated, Any

import typer

from echo_bench import values
from echo_bench.cli import options
from echo_bench.cli.options import changes, option
from echo_bench.cli.printing import print_json, print_table, print_warnings
from echo_bench.report import tables


def target(
    context: typer.Context,
    name: options.WorkloadName,
    out: options.Out,
    trials: options.Trials = None,
    confirm: Annotated[str, option("K", "The new seeds to rerun the winner on.")] = "5",
    share: Annotated[
        str, option("S", "The share of the budget that reruns get to meet it.")
    ] = "0.75",
    space: options.SpaceFile = None,
    grid: options.Grid = None,
    distributed: options.Distributed = False,
    max_hours: options.MaxHours = None,
    data: options.DataPath = None,
    cache: options.Cache = None,
    seed: options.Seed = None,
    sets: options.Sets = None,
    as_json: options.Json = False,
    tensorboard: options.Board = None,
    wandb: options.Wandb = None,
) -> None:
    """Propose a target from a tuned baseline and its reruns.

    With --grid variant=A,B each variant gets one. Of other studied values, the best counts.
    """
    from echo_bench.api import target as api
    from echo_bench.cli.running import displayed

    flags = {"trials": trials, "space": space, "data": data, "cache": cache, "seed": seed}
    flags |= {"tensorboard": tensorboard, "wandb": wandb}
    changed = changes(sets, grid, confirm=values.whole(1)("--confirm", confirm), **flags)
    with displayed(context, out, distributed=distributed, max_hours=max_hours) as run:
        document = api.target(name, changed, share, run)
    if document:
        (print_json if as_json else print_target)(document)


def print_target(document: dict[str, Any]) -> None:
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
