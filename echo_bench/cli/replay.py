"""`echo-bench replay`"""

from typing import Annotated

import typer

from echo_bench.cli.options import (
    Cache,
    DataPath,
    Distributed,
    Json,
    WorkloadName,
    argument,
    changes,
)
from echo_bench.cli.printing import print_json, stdout_reserved


def replay(
    name: WorkloadName,
    file: Annotated[str, argument("FILE", "A study's trial or rerun, as JSON.")],
    distributed: Distributed = False,
    data: DataPath = None,
    cache: Cache = None,
    as_json: Json = False,
) -> None:
    """Run a stored trial again at its own pace, and compare the curves."""
    from echo_bench.api import replay as api

    with stdout_reserved():
        document = api.replay(name, file, changes(None, data=data, cache=cache), distributed)
    if as_json:
        print_json(document)
    elif different := document["different"]:
        print(
            f"The replay differs in {', '.join(different)}. Losses and metrics are the same only "
            "on the same hardware, number of devices and versions."
        )
    else:
        print(f"The replay equals the stored trial over all {document['steps']:,} steps.")
    if document["different"]:
        raise typer.Exit(1)
