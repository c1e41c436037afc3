"""What scoring starts from: each entry's time to the target on each workload."""

import math
import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

from echo_bench.errors import InputError


@dataclass
class Times:
    """A miss is infinite. A workload's name is in `workloads` even if nobody ran it."""

    by_entry: dict[str, dict[str, float]] = field(default_factory=dict)
    workloads: dict[str, None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, entry: str, workload: str, time: float, where: object) -> None:
        if workload in self.by_entry.setdefault(entry, {}):
            raise InputError(
                f"{where} gives {entry!r} a second time on {workload!r}. Keep one, or rename one."
            )
        if not time > 0:
            raise InputError(
                f"{where} gives {entry!r} the time {time:g} on {workload!r}. Times must be above "
                "0. For a miss, write inf or nothing."
            )
        self.by_entry[entry][workload] = time
        self.workloads[workload] = None

    def of(self, entry: str, workload: str) -> float:
        return self.by_entry[entry].get(workload, math.inf)


@cache
def algoperf_workloads() -> dict[str, dict[str, Any]]:
    """AlgoPerf's workloads and variants, each with its `metric`, `target` and `base`."""
    stated = tomllib.loads((resources.files(__package__) / "algoperf.toml").read_text("utf-8"))
    return {
        name: {"metric": each["metric"], "target": target, "base": base}
        for base, each in stated.items()
        for name, target in [
            (base, each["target"]),
            *((f"{base}_{variant}", x) for variant, x in each.get("variants", {}).items()),
        ]
    }
