"""Runs the user's Python files, and finds the files beside them that they import."""

import ast
import builtins
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from echo_bench.catalog import is_shipped, read_text
from echo_bench.errors import InputError


def load_module(path: Path) -> ModuleType:
    """Runs a Python file as a module that can import the files beside it."""
    module = ModuleType(_private_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    source = read_text(path)
    if not is_shipped(path):
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        importlib.invalidate_caches()
        if _is_shadowed(names := _neighbours(path), path.parent):
            _private_folder(path.parent).serve(module, names)
    try:
        exec(compile(source, str(path), "exec"), module.__dict__)
    except Exception as error:
        raise blame(error, path, "Loading the file") from error
    return module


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


def _neighbours(path: Path) -> set[str]:
    """The modules beside `path` that it imports. A library's name means the library."""
    names = set()
    # A file that does not parse is reported when it runs.
    with suppress(SyntaxError, ValueError):
        for file, _ in parse_with_neighbours(path):
            if file != path and file.is_relative_to(path.parent):
                names.add(file.relative_to(path.parent).parts[0].removesuffix(".py"))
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


class _PrivateFolder:
    """Imports a folder's files under names of their own, where another folder has the plain ones.

    They become modules of one package, and their `import helpers` is pointed at that package.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._package, self._names = folder, _private_name(folder), set[str]()
        sys.modules[self._package] = ModuleType(self._package)
        sys.modules[self._package].__path__ = [str(folder)]
        sys.meta_path.insert(0, self)

    def serve(self, module: ModuleType, names: set[str]) -> None:
        self._names |= names
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self._package}.") else None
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
        found = __import__(f"{self._package}.{name}", scope, None, fromlist)
        return found if fromlist else sys.modules[f"{self._package}.{top}"]


_private_folder = cache(_PrivateFolder)


def _private_name(path: Path) -> str:
    return f"_echo_bench_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
