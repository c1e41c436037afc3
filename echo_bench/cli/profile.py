"""`echo-bench profile`"""

from typing import Annotated, Any

from echo_bench.cli.options import Cache, DataPath, Json, Sets, argument, changes, flag, option
from echo_bench.cli.printing import print_json, print_table, spinner, stdout_reserved
from echo_bench.report.tables import number


def profile(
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
    with stdout_reserved(), spinner("Measuring"):
        document = api.profile(name, changed, out, step_time, seconds, study, loaders)
    (print_json if as_json else _print)(document)


def _print(document: dict[str, Any]) -> None:
    from echo_bench.profiling.figure import STAGE_NAMES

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
        print(f"\nOf the study's arms, {predicted['best']} would be the fastest here.")
    print(
        f"\nThe bottleneck is {names[document['bottleneck']]}. The device idles "
        f"{document['idle_share']:.0%} of the time, and R = {document['R']:.2f}."
    )
    for sentence in document["notes"]:
        print(f"\nNote: {sentence}")
    if not document["arm"]:
        print("\nEchoing cannot help here: the device hardly waits for its input.")
        return
    print(
        f"\nUse {document['arm']}. Training would take at most {document['most_saved']:.1f} times "
        f"less time.\nIn your own loop:\n\n    {document['call']}\n\n"
        f"A repeat is worth less than a fresh example. To measure by how much:\n\n"
        f"    {document['pilot']}"
    )
