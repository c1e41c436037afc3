"""`echo-bench train`"""

from typing import Annotated

import typer

from echo_bench.cli.options import (
    Cache,
    DataPath,
    Distributed,
    Json,
    MaxHours,
    Out,
    Seed,
    Sets,
    WorkloadName,
    changes,
)

_MOST_ROWS = 12


def train(
    context: typer.Context,
    name: WorkloadName,
    out: Out,
    arm: Annotated[str, typer.Option("--arm", metavar="ARM", help="Such as batch:2.")] = "none",
    distributed: Distributed = False,
    max_hours: MaxHours = None,
    data: DataPath = None,
    cache: Cache = None,
    seed: Seed = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Run one timed trial.

    It has the workload's hyperparameters, or those that you --set.
    """
    single = {"arms": [arm], "trials": 1, "searches": 1, "space": [{}], "grid": {}, "overrides": []}
    changed = changes(sets, data=data, cache=cache, seed=seed) | single
    from echo_bench.cli.printing import print_json, print_table, print_warnings
    from echo_bench.cli.running import run_study
    from echo_bench.echoing.arm import Arm
    from echo_bench.report.results import Results
    from echo_bench.report.summary import summarize, time_spent
    from echo_bench.study.folder import Folder
    from echo_bench.study.tables import write_tables

    if not run_study(context, name, changed, out, distributed, max_hours):
        return
    folder = Folder(out)
    results = Results.read(folder)
    write_tables(folder, results.study, results.stored)
    summary = summarize(results)
    result = next(each for each in results.cells if each.arm == Arm.parse(arm))
    trial = result.searches[0].get(0)
    if as_json:
        print_json(summary | {"trial": trial and vars(trial), "time": trial and time_spent(trial)})
    if as_json or trial is None:
        return
    columns = ["step", "fresh_examples", "reads", "seconds", "input_wait_seconds", "train_loss"]
    columns.append(result.metric_column)
    count = len(trial.curve["step"])
    shown = range(count - 1, -1, -((count - 1) // _MOST_ROWS + 1))
    rows = [[_number(trial.curve[column][row]) for column in columns] for row in reversed(shown)]
    header = ["step", "fresh examples", "reads", "seconds", "waiting", "loss", result.rule.metric]
    print_table(header, rows, text_columns=0)
    spent = ", ".join(f"{part} {seconds:.3g}" for part, seconds in time_spent(trial).items())
    print(f"\nSeconds{', with streamed data' * trial.streamed}: {spent}")
    print(f"The trial ended as {trial.status}. Its curve is in {folder.path / 'curves.csv'}")
    print_warnings(summary["warnings"])


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
