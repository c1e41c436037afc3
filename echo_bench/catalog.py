"""Finds workloads, search spaces and studies by name or path, and loads the user's files."""

import ast
import codecs
import hashlib
import sys
import traceback
import types
from dataclasses import dataclass
from pathlib import Path

from echo_bench.errors import InputError, unknown

_PACKAGE = Path(__file__).parent
# The wheel carries the three folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
MAX_FILE_BYTES = 16_000_000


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


def read_text(path: Path) -> str:
    """A small text file as editors save it: UTF-8, or UTF-16 with a byte-order mark."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of 16 MB. Check that it is the right file.")
        raw = path.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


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
    """A hash of a file's code and of the files beside it that it imports.

    Comments, docstrings and layout are left out, so tidying a workload keeps its studies open.
    """
    digest = hashlib.sha256()
    files = [path]
    for file in files:
        tree = ast.parse(read_text(file))
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value = ast.Constant("")
            if not _is_shipped(path):
                files += [found for found in _imported(node, path.parent) if found not in files]
        digest.update(ast.unparse(tree).encode())
    return digest.hexdigest()[:16]


def _imported(node: ast.AST, folder: Path) -> list[Path]:
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom) and node.module:
        modules = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    else:
        return []
    stems = [folder.joinpath(*name.split(".")) for name in modules]
    stems = [stem for stem in stems if not stem.is_relative_to(_PACKAGE)]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return [file for file in files if file.is_file()]


def _is_shipped(path: Path) -> bool:
    return path.parent in (_ROOT / WORKLOADS.folder, _ROOT / STUDIES.folder)
