"""`echo-bench train`"""

from typing import Annotated, Any

import typer

from echo_bench.cli import options
from echo_bench.cli.options import changes, option
from echo_bench.cli.printing import print_json, print_table, print_warnings
from echo_bench.errors import InputError
from echo_bench.storage.files import as_path

_MOST_ROWS = 12


def train(
    context: typer.Context,
    name: options.WorkloadName,
    out: options.Out,
    arms: Annotated[
        list[str] | None, option("ARM", "Such as batch:2; by default none.", "--arm")
    ] = None,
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
    """Run one timed trial.

    It has the workload's hyperparameters, or those that you --set.
    """
    arm, *others = dict.fromkeys(arms or ["none"])
    if others:
        raise InputError(f"train runs one arm, but got {arm} and {others[0]}. Use sweep --arms.")
    changed = changes(sets, data=data, cache=cache, seed=seed, tensorboard=tensorboard, wandb=wandb)
    from echo_bench.api import train as api
    from echo_bench.cli.running import displayed

    with displayed(context, out, distributed=distributed, max_hours=max_hours) as run:
        document = api.train(name, arm, changed, run)
    if document and as_json:
        print_json(document)
    elif document and document["trial"]:
        _print(document, out)


def _print(document: dict[str, Any], out: str) -> None:
    from echo_bench.study.records import metric_column

    trial, metric = document["trial"], document["metric"]
    columns = ["step", "fresh_examples", "reads", "seconds", "input_wait_seconds", "train_loss"]
    curve = [trial["curve"][column] for column in (*columns, metric_column(metric))]
    rows = [list(map(_number, row)) for row in zip(*curve, strict=True)]
    header = ["step", "fresh examples", "reads", "seconds", "waiting", "loss", metric]
    print_table(header, rows[:: -((len(rows) - 1) // _MOST_ROWS + 1)][::-1], text_columns=0)
    spent = ", ".join(f"{part} {seconds:.3g}" for part, seconds in document["time"].items())
    print(f"\nSeconds{', with streamed data' * trial['streamed']}: {spent}")
    print(f"The trial ended as {trial['status']}. Its curve is in {as_path(out) / 'curves.csv'}")
    print_warnings(document["warnings"])


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
