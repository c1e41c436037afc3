"""Decides whether a command resumes or extends a stored study, or asks for a different one."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from echo_bench.config.request import Request, distinct
from echo_bench.errors import InputError
from echo_bench.study.records import ECHO_SETTINGS, Cell, Study, stop_value

_FINGERPRINTED = {
    "workload": "the workload's source code",
    "data": "the data",
    "optimizer": "the optimizer's source code",
}


def continued(request: Request, stored: Study, where: str) -> dict[str, Any]:
    """The config of a request that continues a study. Only what it asks for grows the study."""
    check_same_workload(request.name, stored, where)
    unasked = [key for key in ("arms", "trials", "searches") if key not in request.config["given"]]
    config = request.config | {key: stored.config[key] for key in unasked}
    return _extended(
        config | {"shards": config["shards"] or stored.config["shards"]}, stored, where
    )


def _extended(config: Mapping[str, Any], stored: Study, where: str) -> dict[str, Any]:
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
        "confirm": max(old["confirm"], config["confirm"]),
        "confirm_full": old["confirm_full"] or config["confirm_full"],
    }


def check_same_workload(name: str, stored: Study, where: str) -> None:
    if name != stored.workload:
        raise _refusal(where, f"its workload is {stored.workload}, not {name}")


def merged(study: Study, stored: Study, where: str) -> Study:
    """Both studies as one. Refuses a change to anything that the stored trials depend on."""
    check_same_workload(study.workload, stored, where)
    config = _extended(study.config, stored, where)
    cells = {cell.name: cell for cell in study.cells}
    # Two sweeps that start at once may have no cell in common.
    pairs = [(old, cells[old.name]) for old in stored.cells if old.name in cells]
    for old, new in pairs or [_without_grid(stored.cells[0], study.cells[0], stored.studied)]:
        if change := difference(old, new):
            raise _refusal(where, change)
    return dataclasses.replace(
        study,
        config=config,
        cells=study.cells + [old for old in stored.cells if old.name not in cells],
        max_trials=max(study.max_trials, stored.max_trials),
        commands=distinct(stored.commands + study.commands),
    )


def check_hosts_agree(cells: list[list[Cell]]) -> None:
    """`cells` holds each host's own idea of the study."""
    for host, own in enumerate(cells):
        for first, other in zip(cells[0], own, strict=False):
            if change := difference(first, other):
                raise InputError(
                    f"Host {host} sees another study than host 0: {change}. "
                    "Give every host the same command, files and data."
                )


def _without_grid(old: Cell, new: Cell, studied: list[str]) -> tuple[Cell, Cell]:
    own = {key: old.settings[key] for key in (*studied, *ECHO_SETTINGS, "steps_per_call")}
    return old, dataclasses.replace(new, arm=old.arm, settings=new.settings | own)


def difference(old: Cell, new: Cell) -> str | None:
    """The first reason why trials of `old` are not trials of `new`, which may lack fingerprints."""
    before, after = _deciding(old), _deciding(new)
    for key in {**after, **before}:
        if before.get(key) != after.get(key):
            if key == "space":
                return "its space is another"
            name = "target" if key == "stop_at" and old.settings[key] is new.settings[key] else key
            return f"its {name} is {json.dumps(before.get(key))}, not {json.dumps(after.get(key))}"
    for key, what in _FINGERPRINTED.items():
        if old.fingerprints.get(key) != new.fingerprints.get(key, old.fingerprints.get(key)):
            return f"{what} has changed"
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
