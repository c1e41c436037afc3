"""Reads a CSV or Parquet file as named columns of text."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from echo_bench.data.summary import Unreadable, not_read
from echo_bench.data.text.documents import FIRST_LINES, DocumentReader
from echo_bench.data.text.files import plain_name
from echo_bench.errors import InputError, format_bytes, unknown
from echo_bench.file_kinds import kind_of
from echo_bench.storage.sheets import tidy

WANTED = "a CSV or Parquet table, or a folder of them"
MAX_BYTES = 500_000_000
_SUFFIXES = (".csv", ".tsv", ".data", ".parquet")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


def is_table(path: Path) -> bool:
    return plain_name(path).endswith(_SUFFIXES)


def read_tables(
    files: Sequence[Path], encoding: str, unreadable: Unreadable, notes: list[str]
) -> pd.DataFrame:
    """The rows of files with the same columns. The index has each row's file and line.

    The columns of a file without a header are called 1, 2 and so on. An empty cell is "".
    """
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise InputError(
            f"{files[0]} and the tables beside it take {format_bytes(size)}, over the limit of "
            f"{format_bytes(MAX_BYTES)}. Read them in a workload of your own, a batch at a time."
        )
    tables = []
    for file in files:
        parquet = kind_of(file) == "a Parquet file"
        table = _parquet(file, notes) if parquet else _csv(file, encoding, unreadable, notes)
        if twice := [name for name, count in Counter(table.columns).items() if count > 1]:
            raise InputError(f"{file} has two columns called {twice[0]!r}. Rename one.")
        tables.append(table)
        check_same_columns(table, tables[0])
    return pd.concat(tables)


def check_same_columns(table: pd.DataFrame, first: pd.DataFrame) -> None:
    if odd := sorted(set(table.columns) ^ set(first.columns)):
        raise InputError(
            f"Only one of {_file_of(table)} and {_file_of(first)} has the column {odd[0]!r}. "
            "Give all tables the same header."
        )


def column_called(name: object, table: pd.DataFrame) -> str:
    """Capitals count only where they tell columns apart. A number may be a column's place."""
    names = {str(place): x for place, x in enumerate(table.columns, 1)}
    names |= {x.lower(): x for x in table.columns} | {x: x for x in table.columns}
    if not (found := names.get(text := tidy(str(name))) or names.get(text.lower())):
        raise unknown("column", name, table.columns, _file_of(table))
    return found


def _file_of(table: pd.DataFrame) -> str:
    return table.index[0].rpartition(", ")[0]


def _parquet(path: Path, notes: list[str]) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path, page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path}: {error}. Mend or replace the file.") from error
    if not len(table):
        raise InputError(f"{path} has no rows.")
    columns, others = {}, []
    for name, values in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
            others.append(name)
        elif not name.startswith("__index_level_"):
            columns[name] = values.cast(pa.string()).fill_null("").to_pylist()
    notes += not_read("Columns of lists or bytes", others)
    return pd.DataFrame(columns, [f"{path}, row {x}" for x in range(1, len(table) + 1)])


def _csv(path: Path, encoding: str, unreadable: Unreadable, notes: list[str]) -> pd.DataFrame:
    rows = _rows(path, DocumentReader(encoding).all_lines(path, WANTED))
    first = list(islice(rows, FIRST_LINES))
    if not first:
        raise InputError(f"{path} is empty.")
    # Titles and remarks above the header fill few cells.
    filled = [sum(map(bool, row)) for _, row in first]
    start = next(at for at, count in enumerate(filled) if count > statistics.median(filled) / 2)
    notes += not_read(f"Lines above the table in {path.name}", [x for x, _ in first[:start]])
    header = first[start][1]
    if _is_data(header, [row for _, row in first[start + 1 :]]):
        notes.append(f"{path.name} has no header, so its columns are called 1, 2 and so on.")
        header, start = [str(x) for x in range(1, len(header) + 1)], start - 1
    width = max(at for at, name in enumerate(header, 1) if name)
    kept = {}
    for line, row in chain(first[start + 1 :], rows):
        if len(row) < width or any(row[width:]):
            unreadable.add(f"{path}, line {line}", f"has {len(row)} cells, not {width}")
        # Joined files repeat their header.
        elif row != header:
            kept[f"{path}, line {line}"] = row[:width]
    if not kept:
        raise InputError(f"{path} has no rows below its header.")
    table = pd.DataFrame(kept.values(), list(kept), header[:width])
    # Pandas and R write their row numbers without a name.
    unnamed = [at for at, x in enumerate(table.columns) if re.fullmatch(r"|Unnamed: \d+", x)]
    notes += not_read("Columns without a name", [at + 1 for at in unnamed])
    return table.iloc[:, [at for at in range(width) if at not in unnamed]]


def _is_data(first: list[str], others: list[list[str]]) -> bool:
    """Whether the first row has a number atop each column of numbers. Pandas' 0, 1, 2 are names."""
    columns = zip(first, *(row for row in others if len(row) >= len(first)), strict=False)
    tops = [top for top, *cells in columns if 2 * _count_numbers(cells) > len(cells)]
    counting = [x for x in first if x] == [str(x) for x in range(sum(map(bool, first)))]
    return _count_numbers(tops) > 0 and not counting and not any(map(_is_word, tops))


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _is_word(cell: str) -> bool:
    return not _NUMBER.fullmatch(cell) and cell.lower() not in ("", "?", "na", "nan")


def _rows(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with the number of its last line."""
    first = list(islice(lines, FIRST_LINES))
    if first and (stated := re.fullmatch(r'"?sep=(.)"?\s*', first[0])):
        delimiter, first[0] = stated[1], ""
    else:
        delimiter = max("\t;|,", key=lambda x: _rows_of_one_width(first, x))
    reader = csv.reader(chain(first, lines), delimiter=delimiter, skipinitialspace=True)
    line = 0
    try:
        for row in reader:
            # A quote that is never closed would swallow the rows after it.
            if any(x.count("\n") and x.count(delimiter) > len(row) + 1 for x in row):
                raise csv.Error("a quote is not closed")
            line = reader.line_num
            if any(cells := [tidy(cell) for cell in row]):
                yield line, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line + 1}, is not a row of a table: {error}. Put text that holds "
            f"{delimiter!r} or a quote into quotes, and double the quotes inside."
        ) from error


def _rows_of_one_width(lines: list[str], delimiter: str) -> int:
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(delimiter) for line in lines)
    return max((count for width, count in widths.items() if width), default=0)
