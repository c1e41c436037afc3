"""Finds workloads, search spaces and studies by name or path."""

import ast
from dataclasses import dataclass
from pathlib import Path

from echo_bench.errors import InputError, format_bytes, unknown
from echo_bench.text_files import read_lines

_PACKAGE = Path(__file__).parent
# The wheel carries the three folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
MAX_FILE_BYTES = 16_000_000


@dataclass(frozen=True)
class Shipped:
    """One folder of shipped files."""

    kind: str
    folder: str
    suffix: str

    def entries(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted((_ROOT / self.folder).glob("*" + self.suffix))}


WORKLOADS = Shipped("workload", "workloads", ".py")
SPACES = Shipped("search space", "search_spaces", ".json")
STUDIES = Shipped("study", "launch", ".py")


def find(name: str, *folders: Shipped) -> Path:
    """The shipped file called `name`, or the user's file at that path."""
    kind = " or ".join(each.kind for each in folders)
    shipped = {key: path for each in folders for key, path in each.entries().items()}
    if name in shipped:
        return shipped[name]
    path = Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no {kind} file at {name}. Check the path.")
    raise unknown(kind, name, shipped)


def check_size(path: Path, most: int = MAX_FILE_BYTES) -> None:
    """For a file that the user named, and that will be held in memory."""
    if path.is_file() and path.stat().st_size > most:
        raise InputError(
            f"{path} is over the limit of {format_bytes(most)}. Check that it is the right file."
        )


def read_text(path: Path) -> str:
    """A small text file as editors save it."""
    check_size(path)
    return "".join(read_lines(path, wanted="a text file"))


def describe(path: Path) -> str:
    """The first line of a Python file's docstring, read without running the file."""
    return (ast.get_docstring(ast.parse(read_text(path))) or "").partition("\n")[0]


def is_shipped(path: Path) -> bool:
    return path.parent in (_ROOT / WORKLOADS.folder, _ROOT / STUDIES.folder)
