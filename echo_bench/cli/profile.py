"""`echo-bench profile`"""

from contextlib import ExitStack
from typing import Annotated, Any

import typer

from echo_bench.cli.options import Cache, DataPath, Json, Sets, argument, changes, flag, option
from echo_bench.cli.printing import print_json, print_table, spinner, stdout_reserved
from echo_bench.report.tables import number


def profile(
    context: typer.Context,
    name: Annotated[
        str,
        argument(
            "WORKLOAD_OR_LOADER",
            "A workload, or MODULE:FUNCTION for a function that returns your batches.",
        ),
    ],
    step_time: Annotated[
        str | None, option("SECONDS", "With a loader: the time of your step.")
    ] = None,
    study: Annotated[str | None, option("DIR", "Predict this study's times to the target.")] = None,
    pilot: Annotated[
        bool, flag("--pilot", "Run a short study, to learn what echoing would save.")
    ] = False,
    loaders: Annotated[
        bool, flag("--loaders", "Also compare loaders, workers and batch sizes.")
    ] = False,
    seconds: Annotated[str, option("S", "How long to time a stage.")] = "2",
    out: Annotated[str, option("DIR", "Where the figure goes.")] = "runs/profile",
    data: DataPath = None,
    cache: Cache = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Measure where the time goes, and say whether and how to echo."""
    from echo_bench.api import profile as api

    changed = changes(sets, data=data, cache=cache)
    with ExitStack() as showing:
        run = None
        if pilot:
            from echo_bench.cli.running import displayed

            run = showing.enter_context(displayed(context, f"{out}/pilot"))
        else:
            showing.enter_context(stdout_reserved())
            showing.enter_context(spinner("Measuring"))
        document = api.profile(name, changed, out, step_time, seconds, study, loaders, run)
    (print_json if as_json else print_profile)(document)


def print_profile(document: dict[str, Any]) -> None:
    from echo_bench.profiling.stages import STAGE_NAMES

    print(f"{document['name']} on {document['devices']}, a batch of {document['batch_size']:,}\n")
    times = document["seconds"]
    names = STAGE_NAMES | ({"read": "reading and decoding"} if times["decode"] is None else {})
    rows = [[names[key], f"{1000 * x:,.3f}"] for key, x in times.items() if x]
    print_table(["stage", "milliseconds"], rows)
    if document["loaders"]:
        print()
        header = ["loader", "storage", "classes", "workers", "batch", "start-up (s)", "a second"]
        forms = {"workers": "", "batch_size": ",", "start_up_seconds": ".3f"}
        forms |= {"examples_a_second": ",.0f", "with_step": ",.0f"}
        forms = dict.fromkeys(("loader", "storage", "classes"), "") | forms
        rows = [[number(row[key], forms[key]) for key in forms] for row in document["loaders"]]
        print_table([*header, "with the step"], rows, text_columns=3)
    if predicted := document["prediction"]:
        print()
        rows = [[cell["label"], number(cell["seconds"], ",.3g")] for cell in predicted["cells"]]
        print_table(["arm", "predicted seconds to the target"], rows)
    print(
        f"\nThe bottleneck is {names[document['bottleneck']]}. The device idles "
        f"{document['idle_share']:.0%} of the time, and R = {document['R']:.2f}."
    )
    for sentence in document["notes"]:
        print(f"\nNote: {sentence}")
    _print_recommendation(document)


def _print_recommendation(document: dict[str, Any]) -> None:
    advised = document["recommendation"]
    print(f"\nRecommendation: {advised['what']}")
    if document["call"]:
        print(f"\n    {document['call']}\n")
    low, high = advised["share_saved_range"]
    if advised["action"] != "nothing" and advised["seconds_now"]:
        low, high = map(_duration, advised["seconds_saved_range"])
        saved, now = (_duration(advised[x]) for x in ("seconds_saved", "seconds_now"))
        print(f"Expect it to save {saved} of {now} to the target ({low} to {high}).")
    elif advised["action"] != "nothing":
        print(
            f"Expect it to save {60 * advised['share_saved']:.0f} minutes of each hour of "
            f"training ({60 * low:.0f} to {60 * high:.0f})."
        )
    print(advised["why"])
    if document["pilot"] and not advised["seconds_now"]:
        print("To measure it, profile a workload with --pilot.")


def _duration(seconds: float) -> str:
    unit, size = next(((x, n) for x, n in (("h", 3600), ("min", 60)) if seconds >= 2 * n), ("s", 1))
    return (
        f"{seconds / size:,.0f} {unit}" if seconds >= 100 * size else f"{seconds / size:.3g} {unit}"
    )
