"""Atomic writes of JSON, CSV and bytes."""

import csv
import io
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


def as_path(text: str | Path) -> Path:
    """The place that `--out` names."""
    return Path(text).expanduser()


@contextmanager
def writing(path: Path, *, exclusive: bool = False) -> Iterator[IO[bytes]]:
    """A reader, or a run after a crash, finds the old file or the new one, and never a part.

    With `exclusive`, a file that is there already stays, and FileExistsError is raised.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, *, exclusive: bool = False) -> None:
    with writing(path, exclusive=exclusive) as file:
        file.write(content)


def names_in(folder: Path) -> list[str]:
    """The names in a folder as it is now, sorted; none if it is missing."""
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except FileNotFoundError:
        return []


def read_json(paths: Sequence[Path]) -> list[Any]:
    """Each file's document, or None where the file is missing or cut off."""
    documents = []
    for path in paths:
        try:
            documents.append(json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError):
            documents.append(None)
    return documents


def remove(path: Path) -> None:
    """Removes a file, or a folder with all in it. Another worker may have been first."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON: what is not finite becomes null."""
    return json.dumps(_finite(value), indent=indent, allow_nan=False)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_bytes(path, (to_json(value, indent) + "\n").encode())


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A table with a column for every key of any row."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_table(path, header, ([as_text(row.get(key)) for key in header] for row in rows))


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """A table whose text has been through `as_text`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_text, header))
    writer.writerows(rows)
    write_bytes(path, text.getvalue().encode())


def as_text(value: Any) -> Any:
    """Keeps a spreadsheet from running text as a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value
