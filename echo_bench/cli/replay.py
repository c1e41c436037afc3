"""`echo-bench replay`"""

from typing import Annotated

import typer

from echo_bench.cli import options
from echo_bench.cli.options import argument, changes
from echo_bench.cli.printing import print_json, stdout_reserved

Tolerance = Annotated[
    float | None,
    typer.Option(metavar="SHARE", min=0, help="How far metrics may differ. 0, or 0.05 on a GPU."),
]


def replay(
    name: options.WorkloadName,
    file: Annotated[str, argument("FILE", "A study's trial or rerun, as JSON.")],
    distributed: options.Distributed = False,
    data: options.DataPath = None,
    cache: options.Cache = None,
    as_json: options.Json = False,
    tolerance: Tolerance = None,
) -> None:
    """Run a stored trial again at its own pace, and compare the curves."""
    from echo_bench.api import replay as api

    asked = changes(None, data=data, cache=cache)
    with stdout_reserved():
        document = api.replay(name, file, asked, distributed, tolerance)
    if as_json:
        print_json(document)
    elif different := document["different"]:
        print(
            f"The replay differs in {', '.join(different)}. Losses and metrics are the same only "
            "on the same hardware, number of devices and versions."
        )
    else:
        how = "equals" if document["equal"] else f"is within {document['tolerance']:g} of"
        print(f"The replay {how} the stored trial over all {document['steps']:,} steps.")
    if document["different"]:
        raise typer.Exit(1)
