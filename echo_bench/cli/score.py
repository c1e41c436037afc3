"""`echo-bench score`"""

from typing import Annotated

import typer

from echo_bench.cli.options import Json, argument, flag, option
from echo_bench.cli.printing import note, print_json, print_titled, print_warnings


def score(
    inputs: Annotated[
        list[str], argument("DIR_OR_CSV...", "Studies, tables of times, or AlgoPerf's logs.")
    ],
    by: Annotated[str | None, option("COST", "fresh_examples, steps or seconds.")] = None,
    official: Annotated[
        bool, flag("--official", "Round as AlgoPerf's published scores do.")
    ] = False,
    self_tuning: Annotated[
        bool, flag("--self-tuning", "Allow one trial a search, and no tuning.")
    ] = False,
    held_out: Annotated[
        list[str] | None, option("VARIANT[=WORKLOAD]", "A column that gates another.")
    ] = None,
    gate: Annotated[bool, typer.Option(help="Without it, variants score like workloads.")] = True,
    targets: Annotated[str | None, option("FILE", "For logs: a workload_targets.json.")] = None,
    out: Annotated[str | None, option("DIR", "Write the tables and the figure here.")] = None,
    as_json: Json = False,
) -> None:
    """Rank entries over several workloads, by AlgoPerf's rules."""
    from echo_bench.api import score as api
    from echo_bench.report.scoring.writing import score_table

    gating = (held_out or []) if gate else None
    rules = {"official": official, "self_tuning": self_tuning}
    document = api.score(inputs, by, targets, gating, out, **rules)
    if out:
        note(f"The scores and the profiles are in {out}")
    if as_json:
        print_json(document)
        return
    print_titled(score_table(document))
    if variants := document["held_out"]:
        print(f"\nHeld out, to gate their workloads: {', '.join(variants)}")
    print_warnings(document["warnings"])
