"""`echo-bench check`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from echo_bench.cli import options
from echo_bench.cli.printing import note, print_json, print_table, stdout_reserved
from echo_bench.errors import format_bytes

if TYPE_CHECKING:
    from echo_bench.api.check import Outcome

Parts = Annotated[
    list[str] | None,
    typer.Argument(metavar="[PART]...", help="Only these, such as checkpoint or imagenet."),
]


def check(
    parts: Parts = None, distributed: options.Distributed = False, as_json: options.Json = False
) -> None:
    """Test this machine's devices with a tiny sweep and every built-in model."""
    from echo_bench.api import check as api
    from echo_bench.training import hosts
    from echo_bench.tuning.environment import environment

    outcomes = []
    with stdout_reserved():
        if distributed:
            hosts.connect()
        for outcome in api.check(parts or ()):
            note(f"{outcome.part}: {outcome.result}")
            outcomes.append(outcome)
    passed = all(outcome.result != "FAIL" for outcome in outcomes)
    if as_json:
        print_json({"passed": passed, **environment(), "parts": list(map(asdict, outcomes))})
    else:
        _print(environment(), outcomes)
    if not passed:
        raise typer.Exit(1)


def _print(environment: dict[str, Any], outcomes: list["Outcome"]) -> None:
    versions = {"Python": environment["python"], **environment["packages"]}
    machine = environment["hardware"]
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    print("{devices} on {system}, {cores} cores of {processor},".format(**machine), end=" ")
    print(f"{format_bytes(machine['memory_bytes'])}\n")
    rows = [
        [
            each.part,
            each.result,
            each.detail if each.result == "pass" else "",
            f"{each.seconds:.0f}",
            f"{each.examples_a_second:,.1f}" if each.examples_a_second else "",
            format_bytes(each.device_bytes) if each.device_bytes else "",
        ]
        for each in outcomes
    ]
    header = ["part", "result", "", "seconds", "examples a second", "memory a device"]
    print_table(header, rows, text_columns=3)
    for each in outcomes:
        if each.result != "pass":
            print(f"\n{each.part}: {each.detail.strip()}")
