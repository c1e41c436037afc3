"""Finds workloads, search spaces and studies by name or path, and loads the user's files."""

import ast
import hashlib
import sys
import traceback
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import webencodings

from echo_bench.errors import InputError, unknown

_PACKAGE = Path(__file__).parent
# The wheel carries the three folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
MAX_FILE_BYTES = 16_000_000
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Shelf:
    """One folder of shipped files."""

    kind: str
    folder: str
    suffix: str

    def entries(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted((_ROOT / self.folder).glob("*" + self.suffix))}


WORKLOADS = Shelf("workload", "workloads", ".py")
SPACES = Shelf("search space", "search_spaces", ".json")
STUDIES = Shelf("study", "launch", ".py")


def find(name: str, *shelves: Shelf) -> Path:
    """The shipped file called `name`, or the user's file at that path."""
    kind = " or ".join(shelf.kind for shelf in shelves)
    shipped = {key: path for shelf in shelves for key, path in shelf.entries().items()}
    if name in shipped:
        return shipped[name]
    path = Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no {kind} file at {name}. Check the path.")
    raise unknown(kind, name, shipped)


def read_bytes(path: Path) -> bytes:
    """The content of a small file that the user named."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of 16 MB. Check that it is the right file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """A small text file as editors save it: UTF-8, or UTF-16 with a byte-order mark."""
    try:
        return webencodings.decode(read_bytes(path), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def describe(path: Path) -> str:
    """The first line of a Python file's docstring, read without running the file."""
    return (ast.get_docstring(ast.parse(read_text(path))) or "").partition("\n")[0]


def load_module(path: Path) -> types.ModuleType:
    """Runs a Python file as a module that can import the files beside it."""
    module = types.ModuleType(f"_echo_bench_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if not _is_shipped(path) and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    source = read_text(path)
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


def source_fingerprint(path: Path) -> str:
    """A hash of a file's code and of the files beside it that it imports, however indirectly.

    Comments, docstrings and layout are left out, so tidying a workload keeps its studies open.
    """
    digest, files = hashlib.sha256(), [path]
    for file in files:
        tree = ast.parse(read_text(file))
        for node in ast.walk(tree):
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
                del node.body[0]
            for _, found in [] if _is_shipped(path) else imports(node, file, path.parent):
                files += [each for each in found if each not in files]
        digest.update(ast.unparse(tree).encode())
    return digest.hexdigest()[:16]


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


def _is_shipped(path: Path) -> bool:
    return path.parent in (_ROOT / WORKLOADS.folder, _ROOT / STUDIES.folder)
