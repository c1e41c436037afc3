"""The options that several commands share."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from echo_bench.errors import InputError


class Command(TyperCommand):
    """An option whose values are shown as A,B may be repeated, and then takes them all."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists: dict[str, list[str]] = {x.opts[0]: [] for x in self.params if x.metavar == "A,B"}
        words = list(args)
        # The parser keeps the last value, so each one takes in those before it.
        for index, word in enumerate(args):
            name, equals, value = word.partition("=")
            if name in lists and equals:
                lists[name].append(value)
                words[index] = f"{name}={_joined(lists[name])}"
            elif name in lists and index + 1 < len(args):
                lists[name].append(args[index + 1])
                words[index + 1] = _joined(lists[name])
        return super().parse_args(ctx, words)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


WorkloadName = Annotated[str, argument("WORKLOAD", "A built-in name, or the path of a .py file.")]
StudyFolder = Annotated[str, argument("DIR", "The folder of a study.")]
Out = Annotated[str, option("DIR", "The folder that holds the study.")]
DataPath = Annotated[str | None, option("PATH", "Where the data is.", "--data")]
Cache = Annotated[str | None, option("DIR", "Let tuning read remote data once, into here.")]
Trials = Annotated[str | None, option("N", "Trials in each search.")]
SpaceFile = Annotated[str | None, option("FILE", "A search space: a JSON or YAML file, or a name.")]
Grid = Annotated[
    list[str] | None, option("KEY=V1,V2", "Study a setting, such as batch_size=32,128.")
]
Seed = Annotated[str | None, option("N", "The seed of all randomness.")]
Sets = Annotated[
    list[str] | None, option("KEY=VALUE", "Change a setting, such as budget=1e5.", "--set")
]
Distributed = Annotated[
    bool, flag("--distributed", "Run each trial on all hosts of this slice or job.")
]
MaxHours = Annotated[
    str | None, option("H", "Stop when the study has used this many accelerator-hours.")
]
Board = Annotated[
    str | None, option("DIR", "Write each evaluation here, for TensorBoard.", "--tensorboard")
]
Wandb = Annotated[
    str | None, option("PROJECT", "Send each evaluation to Weights & Biases.", "--wandb")
]
Json = Annotated[bool, flag("--json", "Print one JSON document instead of a table.")]


def changes(sets: list[str] | None, grid: list[str] | None = None, **flags: Any) -> dict[str, Any]:
    """What the command line changes in the config."""
    # A flag that is off changes nothing.
    changed = {key: value for key, value in flags.items() if value not in (None, False)}
    changed |= {"prune": False} if changed.pop("no_prune", False) else {}
    for name, prefix, entries in (("--set", "", sets), ("--grid", "grid.", grid)):
        for entry in entries or ():
            key, equals, value = entry.partition("=")
            if not equals or not key.strip():
                raise InputError(f"{name} {entry} is not of the form KEY=VALUE.")
            key, value = prefix + key.strip().replace("-", "_"), value.strip()
            adds = key in changed and (key == "arms" or key.startswith("grid."))
            changed[key] = _joined([changed[key], value]) if adds else value
    return changed


def _joined(lists: Iterable[str]) -> str:
    return ",".join(dict.fromkeys(lists))
