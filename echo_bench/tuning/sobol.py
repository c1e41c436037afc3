"""The points of a search: a scrambled Sobol sequence, mapped into a space."""

import math
from collections.abc import Mapping
from typing import Any

from scipy.stats import qmc

from echo_bench.config.space import is_constant
from echo_bench.settings import Space
from echo_bench.study.records import Point


def sample(space: Space, count: int, seed: int) -> list[Point]:
    """The first `count` points. A longer sample starts with a shorter one."""
    if isinstance(space, list):
        return [dict(point) for point in space[:count]]
    varied = [name for name, spec in space.items() if not is_constant(spec)]
    # SciPy draws a power of two without a warning.
    units = qmc.Sobol(max(len(varied), 1), rng=seed).random_base2((count - 1).bit_length())
    coordinates = [dict(zip(varied, row, strict=False)) for row in units[:count].tolist()]
    return [
        {name: _scale(spec, unit.get(name, 0.0)) for name, spec in space.items()}
        for unit in coordinates
    ]


def _scale(spec: Mapping[str, Any], unit: float) -> Any:
    if points := spec.get("feasible_points"):
        return points[int(unit * len(points))]
    integer = spec.get("type") == "integer"
    # An integer takes the stretch up to the next one, so both ends get their full share.
    low, high = spec["min"], spec["max"] + integer
    if spec["scaling"] == "log":
        value = low * (high / low) ** unit
    elif spec["scaling"] == "one_minus_log":
        value = 1 - (1 - low) * ((1 - high) / (1 - low)) ** unit
    else:
        value = low + (high - low) * unit
    return min(max(math.floor(value) if integer else value, spec["min"]), spec["max"])
