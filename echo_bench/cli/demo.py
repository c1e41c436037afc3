"""`echo-bench demo`"""

import typer

from echo_bench.cli.options import Json, Out, Seed, Sets
from echo_bench.cli.sweep import sweep


def demo(
    context: typer.Context,
    out: Out = "runs/demo",
    seed: Seed = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Run a small, real study on the digits. It needs no download."""
    sweep(context, "demo", out, seed=seed, sets=sets, as_json=as_json)
