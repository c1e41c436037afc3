"""The fingerprint of the user's code, which leaves out comments, docstrings and layout.

A file counts by its syntax, with the files beside it that it imports. An object, as from a
notebook's cell, may have no source. It counts by all that it can reach: the instructions of the
user's functions and classes, and the variables that they use. A library's code counts by its name.
"""

import ast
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

import jax
import numpy as np

from echo_bench.credentials import HIDDEN, is_credential, is_remembered
from echo_bench.study.migration import STORED_HASHES, STORED_MODULES
from echo_bench.user_code import parse_with_neighbours

# It starts the hash of an object.
OF_OBJECT = "object:"
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_OUR_FOLDER, _STANDARD_LIBRARY = Path(__file__).parents[1], sysconfig.get_path("stdlib")


def of_source(path: Path, *, targets: bool = True) -> str:
    """A workload's targets are settings too, so a second hash leaves them out."""
    digest = hashlib.sha256()
    for file, tree in parse_with_neighbours(path):
        if file == path and not targets:
            _remove_targets(tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module:
                node.module = STORED_MODULES.get(node.module, node.module)
            elif isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
                del node.body[0]
        digest.update(ast.unparse(tree).encode())
    found = digest.hexdigest()[:16]
    return STORED_HASHES.get(found, found)


def of_object(root: object) -> str:
    digest = hashlib.sha256()
    for _, text in reached(root):
        digest.update(f"{text};".encode())
    return OF_OBJECT + digest.hexdigest()[:16]


def reached(root: object) -> Iterator[tuple[object, str]]:
    """All that `root` reaches, each with the text by which it counts."""
    pending = [root]
    # Each object's number. It is held too, or another could come to have its id.
    seen: dict[int, tuple[int, object]] = {}
    while pending:
        value = pending.pop()
        if type(value) in _PLAIN:
            yield value, ascii(HIDDEN if is_remembered(value) else value)
        elif id(value) in seen:
            yield value, f"again {seen[id(value)][0]}"
        else:
            # Whether equal tuples are one object is up to the compiler.
            if type(value) is not tuple:
                seen[id(value)] = len(seen), value
            parts = list(_parts(value, _library_of(value)))
            yield value, f"{type(value).__name__} of {len(parts)}"
            pending += reversed(parts)


def _remove_targets(tree: ast.Module) -> None:
    """Those in `workload = CALL(...)` and in its variants, with constants that only they use."""
    assigned = {ast.unparse(x.targets[0]): x for x in tree.body if isinstance(x, ast.Assign)}
    if "workload" not in assigned or not isinstance(call := assigned["workload"].value, ast.Call):
        return
    removed = [x.value for x in call.keywords if x.arg == "target"]
    call.keywords = [x for x in call.keywords if x.arg != "target"]
    variants = next((x.value for x in call.keywords if x.arg == "variants"), None)
    for variant in variants.values if isinstance(variants, ast.Dict) else ():
        if isinstance(variant, ast.Dict):
            for at, key in reversed(list(enumerate(variant.keys))):
                if isinstance(key, ast.Constant) and key.value == "target":
                    del variant.keys[at]
                    removed.append(variant.values.pop(at))
    names = [x.id for x in ast.walk(tree) if isinstance(x, ast.Name)]
    for name in {x.id for x in removed if isinstance(x, ast.Name)} & assigned.keys():
        if names.count(name) == 1:
            tree.body.remove(assigned[name])


def _parts(value: object, library: str | None) -> Iterator[object]:
    """All that `value` consists of."""
    if type(value) is tuple or type(value) is list:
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


def _of_instance(value: object) -> Iterator[object]:
    if isinstance(value, CellType):
        yield value.cell_contents
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif (pd := sys.modules.get("pandas")) and isinstance(value, pd.DataFrame):
        yield from (value.index, *value.items())
    elif _library_of(type(value)) and hasattr(type(value), "__array__"):
        yield from _of_array(value)
    elif _library_of(type(value)) and hasattr(value, "__wrapped__"):
        yield value.__wrapped__
    elif isinstance(value, Mapping) and _library_of(type(value)):
        yield from value.items()
    else:
        yield from _as_pickled(value)


def _as_pickled(value: object) -> Iterator[object]:
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    for part in [reduced] if isinstance(reduced, str) else reduced:
        yield list(part) if isinstance(part, Iterator) else part


def _of_array(value: object) -> Iterator[object]:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    yield from (str(array.dtype), array.shape)
    if array.dtype.hasobject:
        yield array.tolist()
    else:
        yield hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


def _of_library_function(function: FunctionType, library: str) -> Iterator[object]:
    """It may hold the user's own values, as an Optax transformation does, or wrap their code."""
    yield from (library.partition(".")[0], function.__code__.co_name)
    yield getattr(function, "__wrapped__", function.__closure__)


def _of_function(function: FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__closure__)
    yield from (function.__defaults__, function.__kwdefaults__)
    for instruction in _instructions(function.__code__):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            value = function.__globals__.get(instruction.argval)
            yield HIDDEN if isinstance(value, str) and is_credential(instruction.argval) else value
        elif instruction.opname == "IMPORT_NAME":
            yield from _of_import(instruction.argval)


def _of_import(name: str) -> Iterator[str]:
    """A module that a function imports as it runs may not be loaded yet, so its file counts."""
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
        if spec and spec.has_location and spec.origin and not _is_installed(spec.origin):
            yield of_source(Path(spec.origin))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


def _attributes(holder: type | ModuleType) -> list[tuple[str, object]]:
    """Python fills names such as `__slotnames__` on first use, so of those only methods count."""
    found = vars(holder).items()
    return [(name, x) for name, x in found if not name.startswith("__") or type(x) is FunctionType]


def _library_of(value: object) -> str | None:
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
