"""Reads one column of a table, such as a CSV or TSV file."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

from echo_bench.data.formats import TextFormat
from echo_bench.data.text.documents import (
    FIRST_LINES,
    MAX_LINE_CHARACTERS,
    WHOLE_LINE,
    DocumentReader,
)
from echo_bench.errors import InputError

_DELIMITERS = "\t,;|"
_FEWEST_ROWS = 5
# A number, or a code such as doc_17 or a hash.
_ID = re.compile(r"[-+]?[\w.:/-]*\d[\w.:/-]*")


def read_column(reader: DocumentReader, stream: IO[bytes], path: Path) -> Iterator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines = (line for _, line in reader.lines(stream, path, whole=True))
    first, field = list(islice(lines, FIRST_LINES)), reader.text_field
    delimiter, start = _header(first, field) or (_delimiter(first), None)
    if delimiter is None:
        yield from filter(None, map(str.strip, chain(first, lines)))
        return
    rows = csv.reader(chain(first[start:], lines), **_dialect(first, delimiter))  # type: ignore[arg-type]
    try:
        top = next(row for row in rows if any(row))
        if start is not None:
            column = _names(top).index(field.lower())
        elif field.isdecimal() and 1 <= int(field) <= len(top):
            column = int(field) - 1
            yield top[column].strip()
        else:
            raise InputError(
                f"{path} is a table with no column called {field!r}: its first row is "
                f"{[cell[:30] for cell in top[:10]]}. Name the column of the text with --set "
                "text_field=NAME, or give its number if there is no header. To read every line "
                f"as it is, add --set text_field={WHOLE_LINE}."
            )
        for row in rows:
            if any(row[len(top) :]) or (any(map(str.strip, row)) and len(row) <= column):
                raise csv.Error(f"it has {len(row)} columns, and the first row has {len(top)}")
            # Joined files repeat their header.
            if len(row) > column and row != top and (text := row[column].strip()):
                yield text
    except csv.Error as error:
        raise InputError(
            f"{path}, line {rows.line_num + (start or 0)}, is not a row of its table: {error}. "
            f"Put text that holds {delimiter!r} or a quote into quotes, and double those inside."
        ) from error


def is_table(lines: Sequence[str], field: str) -> bool:
    """Prose has commas too, but no header with the text's field, and no column of ids."""
    if not (delimiter := _delimiter(lines)):
        return False
    rows = _rows(lines, delimiter)
    if field.lower() in _names(rows[0]) or field.isdecimal():
        return True
    columns = list(zip(*rows[1:], strict=False))
    ids = [all(_ID.fullmatch(cell.strip()) for cell in column) for column in columns]
    return len(rows) >= _FEWEST_ROWS and any(ids) and not all(ids)


def _header(lines: Sequence[str], field: str) -> tuple[str, int] | None:
    """The delimiter and the line of the header that has `field`. Titles may stand above it."""
    for number, line in enumerate(lines[:_FEWEST_ROWS] if not field.isdecimal() else ()):
        # A single column has no delimiter, and then a comma is part of the text.
        if _names([line.strip().strip('"')]) == [field.lower()]:
            return "\x1f", number
        for delimiter in _DELIMITERS:
            if any(field.lower() in _names(row) for row in _rows([line], delimiter)):
                return delimiter, number
    return None


def _delimiter(lines: Sequence[str]) -> str | None:
    """The one that cuts nearly all rows into as many columns as the first, or follows their ids."""
    for delimiter in _DELIMITERS:
        rows = _rows(lines, delimiter)
        if rows and len(rows[0]) > 1:
            even = sum(len(row) == len(rows[0]) for row in rows) >= 0.9 * len(rows)
            if even or all(row[1:] and _ID.fullmatch(row[0]) for row in rows[1:]):
                return delimiter
    return None


def _rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = []
    try:
        for row in csv.reader(lines, **_dialect(lines, delimiter)):  # type: ignore[arg-type]
            rows += [row] if any(map(str.strip, row)) else []
    except csv.Error:  # The last of these lines may end inside quotes.
        pass
    return rows


def _dialect(lines: Sequence[str], delimiter: str) -> dict[str, object]:
    """Most files with tabs quote nothing, so there a quote that opens a cell may be text."""
    loose = delimiter == "\t" and any(re.search(r'(^|\t)"([^"]|"")*"[^"\t\n]', x) for x in lines)
    quoting = csv.QUOTE_NONE if loose else csv.QUOTE_MINIMAL
    return {"delimiter": delimiter, "quoting": quoting, "strict": True, "skipinitialspace": True}


def _names(row: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


FORMAT = TextFormat((".csv", ".tsv"), read_column, looks_like=is_table)
