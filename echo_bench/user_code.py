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
        places = _where_neighbours_resolve(path)
        if any(place != path.parent for place in places.values()):
            _private_folder(path.parent).serve(module, set(places))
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


def _where_neighbours_resolve(path: Path) -> dict[str, Path]:
    """For each neighbour that `path` imports, the folder from which Python would take that name.

    The name of an installed package means that package, and is left out.
    """
    places = {}
    # A file that does not parse is reported when it runs.
    with suppress(SyntaxError, ValueError):
        for file, _ in parse_with_neighbours(path):
            if file != path and file.is_relative_to(path.parent):
                name = file.relative_to(path.parent).parts[0].removesuffix(".py")
                if name not in sys.stdlib_module_names and (spec := importlib.util.find_spec(name)):
                    place = Path(
                        next(iter(spec.submodule_search_locations or ()), spec.origin or "")
                    )
                    places[name] = place.parent.resolve()
    installed = ("site-packages", "dist-packages")
    return {name: place for name, place in places.items() if place.name not in installed}


class _PrivateFolder:
    """Imports a folder's files under names of their own, where another folder has the plain ones.

    They become modules of one package, and their `import helpers` is pointed at that package.
    """

    def __init__(self, folder: Path) -> None:
        self._package, self._names = _private_name(folder), set[str]()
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
        if level or (top := name.partition(".")[0]) not in self._names:
            return __import__(name, scope, None, fromlist, level)
        found = __import__(f"{self._package}.{name}", scope, None, fromlist)
        return found if fromlist else sys.modules[f"{self._package}.{top}"]


_private_folder = cache(_PrivateFolder)


def _private_name(path: Path) -> str:
    return f"_echo_bench_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
