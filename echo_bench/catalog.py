"""Finds workloads, search spaces and studies by name or path."""

import ast
from dataclasses import dataclass
from pathlib import Path

import webencodings

from echo_bench.errors import InputError, format_bytes, unknown
from echo_bench.file_kinds import refuse_other_kind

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


def read_bytes(path: Path, most: int = MAX_FILE_BYTES) -> bytes:
    """The content of a small file that the user named."""
    try:
        if path.stat().st_size > most:
            raise InputError(
                f"{path} is over the limit of {format_bytes(most)}. "
                "Check that it is the right file."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """A small text file as editors save it: UTF-8, or UTF-16 with a byte-order mark."""
    try:
        text = webencodings.decode(read_bytes(path), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        refuse_other_kind(path, "a text file")
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        refuse_other_kind(path, "a text file")
    return text


def describe(path: Path) -> str:
    """The first line of a Python file's docstring, read without running the file."""
    return (ast.get_docstring(ast.parse(read_text(path))) or "").partition("\n")[0]


def is_shipped(path: Path) -> bool:
    return path.parent in (_ROOT / WORKLOADS.folder, _ROOT / STUDIES.folder)
