"""Runs the user's Python files, and finds the files beside them that they import."""

import ast
import hashlib
import importlib.util
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import psutil

from echo_bench.catalog import is_shipped, read_text
from echo_bench.errors import InputError

_log = logging.getLogger(__name__)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# For each file that was run: its text and its neighbours' at that time.
_loaded: dict[Path, dict[Path, str]] = {}
# For each folder: the versions of its files that Python may hold as modules.
_imported: dict[Path, dict[Path, tuple[int, bytes] | None]] = {}


def load_module(path: Path, *, in_package: bool = False) -> ModuleType:
    """Runs a Python file as a module that can import the files beside it, as they are now.

    With `in_package`, it can also import them as `from . import helpers`.
    """
    module = ModuleType(_private_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if in_package:
        module.__package__ = name = _private_name(path.parent)
        sys.modules.setdefault(name, ModuleType(name)).__path__ = [str(path.parent)]
    source = read_text(path)
    _loaded[path] = _texts(path) | {path: source}
    with nullcontext() if is_shipped(path) else _importing_beside(path):
        try:
            exec(compile(source, str(path), "exec"), module.__dict__)
        except Exception as error:
            raise blame(error, path, "Loading the file") from error
    return module


def loaded_modules() -> list[ModuleType]:
    """Those of the files that were run, and of the files beside them that they import."""
    files = {str(file) for each in _loaded.values() for file in each}
    modules = list(sys.modules.values())
    return [x for x in modules if getattr(x, "__dict__", {}).get("__file__") in files]


def check_unchanged(path: Path) -> None:
    """Refuses an edit since the file was loaded, after which its hash is not of what runs."""
    for file, text in _loaded.get(path, {}).items():
        if read_text(file) != text:
            raise InputError(f"{file} was edited while the run started. Run the command again.")


def blame(error: Exception, path: Path, action: str) -> InputError:
    """An error raised by a user's code, as one message with the line of `path` that caused it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    where = f"{path}, line {lines[-1]}" if lines else str(path)
    if isinstance(error, InputError):
        return InputError(f"{where}: {error}")
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"{where}: {action} raised {type(error).__name__}: {cause}")


def parse_with_neighbours(path: Path) -> Iterator[tuple[Path, ast.Module]]:
    """A file, and the files beside it that it imports, however indirectly."""
    files = [path]
    for file in files:
        tree = ast.parse(read_text(file))
        for node in () if is_shipped(path) else ast.walk(tree):
            for _, found in imports(node, file, path.parent):
                files += [each for each in found if each not in files]
        yield file, tree


def imports(node: ast.AST, file: Path, root: Path) -> Iterator[tuple[str, list[Path]]]:
    """For each name that `node` imports: its package ("" if relative), and the user's files."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return
    level, prefix = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
    folder = file.parents[level - 1] if level else root
    for alias in node.names:
        parts = [part for part in f"{prefix}.{alias.name}".split(".") if part]
        if parts[0] != "echo_bench":
            stems = [folder.joinpath(*parts[: n + 1]) for n in range(len(parts))]
            files = [x for stem in stems for x in (stem.with_suffix(".py"), stem / "__init__.py")]
            yield "" if level else parts[0], [each for each in files if each.is_file()]


def _texts(path: Path) -> dict[Path, str]:
    """The text of a file, and of the files beside it that it imports."""
    texts = {}
    # A file that does not parse is reported when it runs.
    with suppress(SyntaxError, ValueError):
        for file, _ in parse_with_neighbours(path):
            texts[file] = read_text(file)
    return texts


@contextmanager
def _importing_beside(path: Path) -> Iterator[None]:
    """Where another folder has a neighbour's name, that name is this folder's only meanwhile."""
    folder = path.parent
    beside = [file for file in _loaded[path] if file != path and file.is_relative_to(folder)]
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    _forget_if_edited(folder, beside)
    importlib.invalidate_caches()
    tops = {x.relative_to(folder).parts[0].removesuffix(".py") for x in beside}
    places = {name: _found_in(name) for name in tops - sys.stdlib_module_names}
    # A library's name means the library.
    names = {x for x in places if places[x].name not in ("site-packages", "dist-packages")}
    if not (taken := sorted(name for name in names if places[name] != folder)):
        yield
        return
    for file, tree in parse_with_neighbours(path):
        late = (
            x for node in ast.walk(tree) if isinstance(node, _FUNCTIONS) for x in ast.walk(node)
        )
        if any(found for node in late for _, found in imports(node, file, folder)):
            raise InputError(
                f"{file} imports a file beside it inside a function, and {places[taken[0]]} has a "
                f"{taken[0]} too. Move the import to the top of the file, or rename one of the two."
            )
    others, finder = _unload(names), _FolderFirst(folder, names)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _unload(names)
        sys.modules.update(others)


class _FolderFirst(NamedTuple):
    folder: Path
    names: set[str]

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.folder)]) if name in self.names else None


def _found_in(name: str) -> Path:
    """The folder from which Python would now take a module of this name."""
    spec = importlib.util.find_spec(name) or ModuleSpec(name, None)
    return Path(
        next(iter(spec.submodule_search_locations or ()), spec.origin or "")
    ).parent.resolve()


def _forget_if_edited(folder: Path, beside: list[Path]) -> None:
    """Modules that are known to be current stay, with whatever state the program gave them."""
    before = _imported.get(folder, {})
    now = _imported[folder] = {file: _version(file) for file in (*before, *beside)}
    names = {file: _module_names(file, folder) for file in now}
    # A file that is older than this process has had one version in it. The start is inexact.
    start = psutil.Process().create_time() - 1
    recent = any(version and version[0] >= start * 1e9 for version in now.values())
    doubted = [file for file in now if file not in before and names[file] and recent]
    for file in doubted:
        _log.warning("%s may have changed since it was imported, so it runs anew.", file)
    # An unchanged module may hold parts of a changed one, so all go together.
    if doubted or any(version != now[file] for file, version in before.items()):
        _unload({name for each in names.values() for name in each})
    # Python checks its bytecode by the size and by whole seconds, so it can miss a quick edit.
    for file in now:
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()


def _module_names(file: Path, folder: Path) -> list[str]:
    """The names under which a file is imported."""
    plain = ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
    names = (plain, f"{_private_name(folder)}.{plain}")
    origins = {name: getattr(sys.modules.get(name), "__file__", None) for name in names}
    return [name for name, x in origins.items() if x and Path(x).resolve() == file.resolve()]


def _version(file: Path) -> tuple[int, bytes] | None:
    """The time tells of an edit that was undone, and the content of one within a clock's tick."""
    return (file.stat().st_ctime_ns, file.read_bytes()) if file.is_file() else None


def _unload(names: set[str]) -> dict[str, ModuleType]:
    """Takes these modules, and those inside them, out of Python's table."""
    starts = tuple(f"{name}." for name in names)
    found = {x: sys.modules.pop(x) for x in list(sys.modules) if f"{x}.".startswith(starts)}
    for package, _, last in (name.rpartition(".") for name in names):
        # `from package import last` would find it there.
        with suppress(KeyError):
            del vars(sys.modules[package])[last]
    return found


def _private_name(path: Path) -> str:
    return f"_echo_bench_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
