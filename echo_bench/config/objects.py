"""Fingerprints of objects that have no file, such as those of a notebook's cell.

A fingerprint covers all that an object can reach: the instructions of the user's functions and
classes, and the variables, closures and defaults that they use. A library's code counts by its
name. Line numbers, comments and docstrings are left out, so running a cell again changes nothing.
"""

import copyreg
import dis
import functools
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from echo_bench.config import fingerprints

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_OUR_FOLDER, _STANDARD_LIBRARY = Path(__file__).parents[1], sysconfig.get_path("stdlib")


class Fingerprint(NamedTuple):
    """`modules` holds the names of the libraries' modules whose code was reached."""

    hash: str
    modules: set[str]


def fingerprint(root: Any) -> Fingerprint:
    digest, modules, pending = hashlib.sha256(), set[str](), [root]
    # Each object's number. It is held too, or another could come to have its id.
    seen: dict[int, tuple[int, Any]] = {}
    while pending:
        value = pending.pop()
        if type(value) in _PLAIN:
            digest.update(f"{value!a};".encode())
        elif id(value) in seen:
            digest.update(f"again {seen[id(value)][0]};".encode())
        else:
            # Whether equal tuples are one object is up to the compiler.
            if type(value) is not tuple:
                seen[id(value)] = len(seen), value
            if module := _library_of(value):
                modules.add(module)
            parts = list(_parts(value, module))
            digest.update(f"{type(value).__name__} of {len(parts)};".encode())
            pending += reversed(parts)
    return Fingerprint(fingerprints.OF_OBJECT + digest.hexdigest()[:16], modules)


def _parts(value: Any, library: str | None) -> Iterator[Any]:
    """All that `value` consists of."""
    if type(value) in (tuple, list):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(value, key=repr)
    elif isinstance(value, type):
        yield from (value.__name__, value.__bases__)
        yield library.partition(".")[0] if library else _attributes(value)
    elif isinstance(value, ModuleType):
        yield value.__name__ if library else _attributes(value)
    elif isinstance(value, FunctionType):
        yield from _of_library_function(value, library) if library else _of_function(value)
    elif isinstance(value, CodeType):
        yield value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        yield from ((x.opname, x.argval) for x in dis.get_instructions(value) if x.opname != "NOP")
    else:
        yield type(value)
        # What cannot be taken apart, such as an open file or an empty cell, counts by its type.
        with suppress(Exception):
            yield from _of_instance(value)


def _of_instance(value: Any) -> Iterator[Any]:
    if isinstance(value, CellType):
        yield value.cell_contents
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif isinstance(value, pd.DataFrame):
        yield from (value.index, *value.items())
    elif _library_of(type(value)) and hasattr(type(value), "__array__"):
        yield from _of_array(value)
    elif _library_of(type(value)) and hasattr(value, "__wrapped__"):
        yield value.__wrapped__
    elif isinstance(value, Mapping) and _library_of(type(value)):
        yield from value.items()
    else:
        yield from _as_pickled(value)


def _as_pickled(value: Any) -> Iterator[Any]:
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    for part in [reduced] if isinstance(reduced, str) else reduced:
        yield list(part) if isinstance(part, Iterator) else part


def _of_array(value: Any) -> Iterator[Any]:
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
        value.dtype, jax.dtypes.prng_key
    )
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    yield from (str(array.dtype), array.shape)
    if array.dtype.hasobject:
        yield array.tolist()
    else:
        yield hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


def _of_library_function(function: FunctionType, library: str) -> Iterator[Any]:
    """It may hold the user's own values, as an Optax transformation does, or wrap their code."""
    yield from (library.partition(".")[0], function.__code__.co_name)
    yield getattr(function, "__wrapped__", function.__closure__)


def _of_function(function: FunctionType) -> Iterator[Any]:
    yield from (function.__code__, function.__closure__)
    yield from (function.__defaults__, function.__kwdefaults__)
    for instruction in _instructions(function.__code__):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield function.__globals__.get(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            yield from _of_import(instruction.argval)


def _of_import(name: str) -> Iterator[str]:
    """A module that a function imports as it runs may not be loaded yet, so its file counts."""
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
        if spec and spec.has_location and spec.origin and not _is_installed(spec.origin):
            yield fingerprints.of_source(Path(spec.origin))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


def _attributes(holder: type | ModuleType) -> list[tuple[str, Any]]:
    """Python fills names such as `__slotnames__` on first use, so of those only methods count."""
    found = vars(holder).items()
    return [(name, x) for name, x in found if not name.startswith("__") or type(x) is FunctionType]


def _library_of(value: Any) -> str | None:
    """The name of the module that a function, class or module is from, unless it is the user's."""
    if isinstance(value, FunctionType):
        names = value.__globals__
    elif isinstance(value, type):
        names = getattr(sys.modules.get(value.__module__), "__dict__", {})
    elif isinstance(value, ModuleType):
        names = vars(value)
    else:
        return None
    name, file = names.get("__name__", "__main__"), names.get("__file__")
    if name == "__main__":
        return None
    return name if not file or _is_installed(file) else None


@functools.cache
def _is_installed(file: str) -> bool:
    path = Path(file)
    ours = path.is_relative_to(_OUR_FOLDER) or path.is_relative_to(_STANDARD_LIBRARY)
    return ours or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
