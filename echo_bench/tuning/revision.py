"""Decides whether a command resumes or extends a stored study, or asks for a different one."""

import json
from collections.abc import Mapping
from typing import Any

from echo_bench.errors import InputError
from echo_bench.store.records import Cell, Study
from echo_bench.tuning.config import distinct
from echo_bench.tuning.search import stop_value

_FINGERPRINTED = {"workload": "the workload's source code", "data": "the data"}


def extended(config: Mapping[str, Any], stored: Study, where: str) -> dict[str, Any]:
    """`config`, grown to cover all that the stored study does."""
    old = stored.config
    if set(config["grid"]) != set(old["grid"]):
        varied = [", ".join(each["grid"]) or "nothing" for each in (old, config)]
        raise _refusal(where, f"its grid varies {varied[0]}, and this one varies {varied[1]}")
    return {
        **config,
        "arms": distinct(old["arms"] + config["arms"]),
        "grid": {
            key: distinct(values + config["grid"][key]) for key, values in old["grid"].items()
        },
        "trials": max(old["trials"], config["trials"]),
        "searches": max(old["searches"], config["searches"]),
    }


def check_same_workload(name: str, stored: Study, where: str) -> None:
    if name != stored.workload:
        raise _refusal(where, f"its workload is {stored.workload}, not {name}")


def check_comparable(study: Study, stored: Study, where: str) -> None:
    """Refuses a change to anything that the stored trials depend on."""
    cells = {cell.name: cell for cell in study.cells}
    for old in stored.cells:
        if change := difference(old, cells[old.name]):
            raise _refusal(where, change)


def difference(old: Cell, new: Cell) -> str | None:
    """The first reason why the trials of `old` are not trials of `new`."""
    before, after = _deciding(old), _deciding(new)
    for key in {**after, **before}:
        if before.get(key) != after.get(key):
            if key == "space":
                return "its space is another"
            name = "target" if key == "stop_at" and old.settings[key] is new.settings[key] else key
            return f"its {name} is {json.dumps(before.get(key))}, not {json.dumps(after.get(key))}"
    for key, what in _FINGERPRINTED.items():
        if old.fingerprints[key] != new.fingerprints[key]:
            return f"{what} has changed since it was made"
    return None


def _deciding(cell: Cell) -> dict[str, Any]:
    """Trials depend on the value that they stop at, so a target short of it may move."""
    stop_at = stop_value(cell) if cell.settings["objective"] == "fresh_examples" else None
    return {"arm": cell.arm, **cell.settings, "target": None, "stop_at": stop_at}


def _refusal(where: str, reason: str) -> InputError:
    return InputError(
        f"{where} holds a different study: {reason}. Choose another --out; "
        f"with --from {where} it takes over the cells that did not change."
    )
