"""Typed values, from a command line's text or from a file's Python and JSON values alike."""

import json
import math
import numbers
import re
from collections.abc import Callable, Collection
from typing import Any

from echo_bench.errors import InputError, unknown

# Takes a setting's name and a raw value, and gives the checked value.
Kind = Callable[[str, object], Any]

_NUMBER = re.compile(r"[+-]?(\d[\d_]*\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LARGEST_WHOLE = 10**15


def literal(value: object) -> object:
    """Text that spells a number as that number; anything else as it is."""
    if not isinstance(value, str) or not _NUMBER.fullmatch(value.strip()):
        return value
    digits = value.strip().replace("_", "")
    return int(digits) if digits.lstrip("+-").isdigit() and len(digits) < 20 else float(digits)


def number(name: str, value: object) -> float:
    parsed = literal(value)
    if (
        isinstance(parsed, bool)
        or not isinstance(parsed, numbers.Real)
        or not abs(float(parsed)) < math.inf
    ):
        raise InputError(
            f"{name} is {value!r}, which is not a finite number. Write, say, 0.5 or 1e-3."
        )
    return float(parsed)


def positive(name: str, value: object) -> float:
    if (parsed := number(name, value)) <= 0:
        raise InputError(f"{name} is {value!r}. It must be above 0.")
    return parsed


def whole(least: int, most: int = _LARGEST_WHOLE) -> Kind:
    def check(name: str, value: object) -> int:
        parsed = literal(value)
        real = parsed if isinstance(parsed, numbers.Real) and not isinstance(parsed, bool) else None
        if real is not None and float(real) > most:
            raise InputError(f"{name} is {value!r}, which is over the limit of {most:,}.")
        if real is None or not float(real) >= least or real % 1:
            raise InputError(f"{name} is {value!r}. It must be a whole number of at least {least}.")
        return int(float(real))

    return check


def memory(name: str, value: object) -> int | str:
    """A number of examples, or a size with its unit, which stays text until the data is known."""
    if isinstance(value, str) and value.strip()[-1:].isalpha():
        size_in_bytes(name, value)
        return value.replace(" ", "")
    return whole(1)(name, value)


def examples_in(memory: int | str | None, example_bytes: int) -> int | None:
    """A checked `memory` as a number of examples."""
    if isinstance(memory, str):
        return size_in_bytes("memory", memory) // max(example_bytes, 1)
    return memory


def size_in_bytes(name: str, value: str) -> int:
    """kB, MB, GB and TB are powers of 1,000, and KiB to TiB are powers of 1,024."""
    if not (match := re.fullmatch(r"\s*([\d.e_]+?)\s*(?:([kmgt])(i?))?b\s*", value.lower())):
        raise InputError(
            f"{name} is {value!r}. Give a size such as 8GB or 512MiB, or a number of examples."
        )
    unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return int(positive(name, match[1]) * unit)


def flag(name: str, value: object) -> bool:
    spelling = {"1": "true", "0": "false"}.get(str(value), str(value).strip().lower())
    if spelling not in _FLAGS:
        raise InputError(f"{name} is {value!r}. It must be true or false.")
    return _FLAGS[spelling]


def text(name: str, value: object) -> str:
    if not isinstance(value, str) and not hasattr(value, "__fspath__"):
        raise InputError(f"{name} is {value!r}. It must be text.")
    return str(value)


def pattern(name: str, value: object) -> str:
    try:
        return re.compile(text(name, value)).pattern
    except re.error as error:
        raise InputError(
            f"{name} is {value!r}, which is no regular expression: {error}. Write .* for any text."
        ) from error


def choice(options: Collection[str]) -> Kind:
    def check(name: str, value: object) -> str:
        spelling = str(value).strip().lower().replace("-", "_")
        if spelling not in options:
            raise unknown(name, value, options)
        return spelling

    return check


def optional(kind: Kind) -> Kind:
    def check(name: str, value: object) -> object:
        unset = value is None or (isinstance(value, str) and value.lower() in ("none", "null", ""))
        return None if unset else kind(name, value)

    return check


def listed(kind: Kind) -> Kind:
    """A list, from `a,b`, `[a, b]`, `["a", "b"]` or a single value."""

    def check(name: str, value: object) -> list[object]:
        if isinstance(value, str):
            value = _split(value)
        items = value if isinstance(value, list | tuple | range) else [value]
        if not items:
            raise InputError(f"{name} is an empty list. Give at least one value.")
        return [kind(name, item) for item in items]

    return check


def structured(name: str, value: object) -> Any:
    """JSON text as what it spells; anything else as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"{name} is {value!r}, which is not JSON: {error}.") from error


def like(default: object) -> Kind:
    """The kind of a workload's option, which only its default tells."""
    if isinstance(default, bool):
        return flag
    if isinstance(default, float):
        return number
    if isinstance(default, int):
        return lambda name, value: _whole_if_possible(number(name, value))
    if isinstance(default, str):
        return text
    if isinstance(default, list | tuple):
        return listed(like(default[0] if default else None))
    return optional(_guess)


def _guess(name: str, value: object) -> object:
    if not isinstance(value, str):
        return list(value) if isinstance(value, tuple) else value
    if value.startswith("["):
        return listed(_guess)(name, value)
    parsed = {"true": True, "false": False}.get(value.lower(), literal(value))
    return _whole_if_possible(parsed) if isinstance(parsed, float) else parsed


def _whole_if_possible(value: float) -> float:
    return int(value) if value.is_integer() else value


def _split(value: str) -> list[str]:
    """Splits at the commas outside brackets, and opens one pair of brackets around everything."""
    items, depth, start = [], 0, 0
    for index, character in enumerate(value + ","):
        depth += (character in "[(") - (character in "])")
        if character == "," and not depth:
            items.append(value[start:index].strip())
            start = index + 1
    if len(items) == 1 and items[0].startswith(("[", "(")):
        return _split(items[0][1:-1])
    return [item.strip("\"'") for item in items if item]
