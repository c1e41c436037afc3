"""The held-out gate, performance profiles, and scores."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from echo_bench.errors import InputError, unknown
from echo_bench.report.scoring.times import Times, algoperf_workloads

MOST_RATIO = 4
_OFFICIAL_POINTS = 100


def score(times: Times, held_out: Mapping[str, str], *, official: bool) -> dict[str, Any]:
    """The document that `score --json` prints. `held_out` maps variants to their workloads."""
    entries = list(times.by_entry)
    scored = [name for name in times.workloads if name not in held_out]
    ratios: dict[str, dict[str, float]] = {entry: {} for entry in entries}
    gated = []
    for workload in scored:
        reached = {x: times.of(x, workload) for x in entries if times.of(x, workload) < math.inf}
        counted = dict(reached)
        for variant in (name for name, base in held_out.items() if base == workload):
            limit = MOST_RATIO * min((times.of(x, variant) for x in reached), default=math.inf)
            for entry in reached:
                if math.isinf(time := times.of(entry, variant)) or time > limit:
                    counted.pop(entry, None)
                    gated.append({"entry": entry, "workload": workload, "variant": variant})
        fastest = min(counted.values(), default=1)
        for entry in entries:
            ratios[entry][workload] = counted.get(entry, math.inf) / fastest
    area = _official_area if official else _exact_area
    scores = {entry: area(list(own.values())) for entry, own in ratios.items()}
    return {
        "scores": dict(sorted(scores.items(), key=lambda pair: -pair[1])),
        "official": official,
        "workloads": scored,
        "held_out": dict(held_out),
        "times": {x: {name: times.of(x, name) for name in times.workloads} for x in entries},
        "ratios": ratios,
        "gated": gated,
        "warnings": times.warnings,
    }


def profile(ratios: Sequence[float], taus: Sequence[float] | np.ndarray) -> np.ndarray:
    """For each tau, the share of workloads on which an entry is within tau times the fastest."""
    return (np.array(ratios)[:, None] <= np.array(taus)).mean(axis=0)


def find_variants(workloads: Sequence[str], named: Sequence[str]) -> dict[str, str]:
    """Those named as VARIANT or VARIANT=WORKLOAD, those called WORKLOAD/VARIANT, and AlgoPerf's."""
    known = algoperf_workloads()
    bases = {x: known[x]["base"] if x in known else x.rpartition("/")[0] for x in workloads}
    found = {name: base for name, base in bases.items() if base != name and base in workloads}
    for text in named:
        variant, _, base = (text, "", "") if text in workloads else text.partition("=")
        starts = [name for name in workloads if variant.startswith(name) and name != variant]
        base = base or max(starts, key=len, default="")
        if variant in workloads and not base:
            raise InputError(f"Say whose variant {variant} is: --held-out {variant}=WORKLOAD.")
        for name in {variant, base} - set(workloads) - {""}:
            raise unknown("workload", name, workloads, "--held-out")
        found[variant] = base
    if both := set(found) & set(found.values()):
        raise InputError(f"{both.pop()} would be both a variant and a workload that has one.")
    return found


def _exact_area(ratios: list[float]) -> float:
    return math.fsum(max(MOST_RATIO - x, 0) for x in ratios) / (MOST_RATIO - 1) / len(ratios)


def _official_area(ratios: list[float]) -> float:
    taus = np.linspace(1, MOST_RATIO, _OFFICIAL_POINTS)
    return float(np.trapezoid(profile(ratios, taus), taus)) / (MOST_RATIO - 1)
