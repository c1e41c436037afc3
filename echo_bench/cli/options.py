"""The options that several commands share."""

from typing import Annotated, Any

import typer

from echo_bench.errors import InputError

WorkloadName = Annotated[
    str, typer.Argument(metavar="WORKLOAD", help="A built-in name, or the path of a .py file.")
]
StudyFolder = Annotated[str, typer.Argument(metavar="DIR", help="The folder of a study.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="The folder that holds the study.")]
DataPath = Annotated[str | None, typer.Option("--data", metavar="PATH", help="Where the data is.")]
Cache = Annotated[
    str | None, typer.Option(metavar="DIR", help="Let tuning read remote data once, into here.")
]
Trials = Annotated[str | None, typer.Option(metavar="N", help="Trials in each search.")]
SpaceFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="A search space: a JSON file or a name.")
]
Grid = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=V1,V2", help="Study a setting, such as batch_size=32,128."),
]
Seed = Annotated[str | None, typer.Option(metavar="N", help="The seed of all randomness.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as budget=1e5."),
]
Distributed = Annotated[
    bool, typer.Option("--distributed", help="Run each trial on all hosts of this slice or job.")
]
MaxHours = Annotated[
    str | None,
    typer.Option(metavar="H", help="Stop when the study has used this many accelerator-hours."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of a table.")]


def changes(sets: list[str] | None, grid: list[str] | None = None, **flags: Any) -> dict[str, Any]:
    """What the command line changes in the config."""
    changed = {key: value for key, value in flags.items() if value is not None}
    for option, prefix, entries in (("--set", "", sets), ("--grid", "grid.", grid)):
        for entry in entries or ():
            key, equals, value = entry.partition("=")
            if not equals or not key.strip():
                raise InputError(f"{option} {entry} is not of the form KEY=VALUE.")
            changed[prefix + key.strip().replace("-", "_")] = value.strip()
    return changed
