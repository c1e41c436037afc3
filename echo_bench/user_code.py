"""Runs the user's Python files, and finds the files beside them that they import."""

import ast
import builtins
import hashlib
import importlib.util
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from echo_bench.catalog import is_shipped, read_text
from echo_bench.errors import InputError

_log = logging.getLogger(__name__)
# For each file that was run: its text and its neighbours' at that time.
_loaded: dict[Path, dict[Path, str]] = {}


def load_module(path: Path, *, in_package: bool = False) -> ModuleType:
    """Runs a Python file as a module that can import the files beside it, as they are now.

    With `in_package`, it can also import them as `from . import helpers`.
    """
    module = ModuleType(_private_name(path))
    module.__file__ = str(path)
    module.__package__ = _private_folder(path.parent).package if in_package else None
    sys.modules[module.__name__] = module
    source = read_text(path)
    _loaded[path] = _texts(path) | {path: source}
    if not is_shipped(path):
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        _imported_from(path.parent).refresh(path)
        importlib.invalidate_caches()
        if _is_shadowed(names := _neighbours(path), path.parent):
            _private_folder(path.parent).serve(module, names)
    try:
        exec(compile(source, str(path), "exec"), module.__dict__)
    except Exception as error:
        raise blame(error, path, "Loading the file") from error
    return module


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


def _beside(path: Path) -> list[Path]:
    return [file for file in _loaded[path] if file != path and file.is_relative_to(path.parent)]


def _neighbours(path: Path) -> set[str]:
    """The modules beside `path` that it imports. A library's name means the library."""
    names = {x.relative_to(path.parent).parts[0].removesuffix(".py") for x in _beside(path)}
    installed = ("site-packages", "dist-packages")
    return {x for x in names - sys.stdlib_module_names if _found_in(x).name not in installed}


def _is_shadowed(names: set[str], folder: Path) -> bool:
    return any(_found_in(name) != folder for name in names)


def _found_in(name: str) -> Path:
    """The folder from which Python would now take a module of this name."""
    spec = importlib.util.find_spec(name) or ModuleSpec(name, None)
    return Path(
        next(iter(spec.submodule_search_locations or ()), spec.origin or "")
    ).parent.resolve()


class _Imported:
    """Keeps Python from running an earlier version of the files that one folder's files import.

    Modules that are known to be current stay, with whatever state the user's program gave them.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._versions: dict[Path, tuple[int, bytes] | None] = {}
        # A file that is older than this process has had one version in it. The start is inexact.
        self._trusted_before = psutil.Process().create_time() - 1

    def refresh(self, path: Path) -> None:
        now = {file: _version(file) for file in (*self._versions, *_beside(path))}
        edited = [file for file, version in self._versions.items() if version != now[file]]
        doubted = [x for x in now if x not in self._versions and self._may_be_outdated(x)]
        for file in doubted:
            _log.warning("%s may have changed since it was imported, so it runs anew.", file)
        # An unchanged module may hold parts of a changed one, so all go together.
        if edited or doubted:
            self._trusted_before = 0
            for name in [name for file in now for name in self._names(file)]:
                _forget(name)
        for file in filter(_has_wrong_bytecode, now):
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(file))).unlink()
        self._versions = now

    def _may_be_outdated(self, file: Path) -> bool:
        recent = file.stat().st_ctime >= self._trusted_before
        return bool(self._names(file)) and (recent or _has_wrong_bytecode(file))

    def _names(self, file: Path) -> list[str]:
        """The names under which a file is imported."""
        parts = file.relative_to(self._folder).with_suffix("").parts
        plain = ".".join(parts).removesuffix(".__init__")
        origins = {
            name: getattr(sys.modules.get(name), "__file__", None)
            for name in (plain, f"{_private_name(self._folder)}.{plain}")
        }
        return [name for name, x in origins.items() if x and Path(x).resolve() == file.resolve()]


def _version(file: Path) -> tuple[int, bytes] | None:
    """The time tells of an edit that was undone, and the content of one within a clock's tick."""
    return (file.stat().st_ctime_ns, file.read_bytes()) if file.is_file() else None


def _has_wrong_bytecode(file: Path) -> bool:
    """Python itself goes by the size and by whole seconds, so it can miss a quick edit."""
    loader = SourceFileLoader(file.stem, str(file))
    with suppress(OSError, SyntaxError, ValueError):
        return loader.get_code(file.stem) != loader.source_to_code(file.read_bytes(), str(file))
    return False


def _forget(name: str) -> None:
    for each in [x for x in list(sys.modules) if f"{x}.".startswith(f"{name}.")]:
        del sys.modules[each]
    package, _, last = name.rpartition(".")
    # `from package import last` would find it there.
    with suppress(KeyError):
        del vars(sys.modules[package])[last]


class _PrivateFolder:
    """Imports a folder's files under names of their own, where another folder has the plain ones.

    They become modules of one package, and their `import helpers` is pointed at that package.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self.package, self._names = folder, _private_name(folder), set[str]()
        sys.modules[self.package] = ModuleType(self.package)
        sys.modules[self.package].__path__ = [str(folder)]
        sys.meta_path.insert(0, self)

    def serve(self, module: ModuleType, names: set[str]) -> None:
        self._names |= names
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self.package}.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            module = importlib.util.module_from_spec(spec)
            self.serve(module, set())
            vars(spec.loader)["create_module"] = lambda spec: module
        return spec

    def _import(
        self, name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        # The file may have put its folder first. Only plain names reach a spawned process.
        if level or top not in self._names or not _is_shadowed(self._names, self._folder):
            return __import__(name, scope, None, fromlist, level)
        found = __import__(f"{self.package}.{name}", scope, None, fromlist)
        return found if fromlist else sys.modules[f"{self.package}.{top}"]


_imported_from = cache(_Imported)
_private_folder = cache(_PrivateFolder)


def _private_name(path: Path) -> str:
    return f"_echo_bench_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
