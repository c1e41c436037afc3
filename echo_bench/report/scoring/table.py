"""Reads a table of times as spreadsheets save it: a row an entry, and a column a workload."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from echo_bench import catalog
from echo_bench.errors import InputError
from echo_bench.report.scoring.times import Times
from echo_bench.storage.cells import MISSING, as_numbers, decimal_mark
from echo_bench.storage.sheets import Row, read_rows, tidy
from echo_bench.text_files import EXCEL, encoding_of, lines_of, unpacked

_MISSES = {*MISSING, "inf", "+inf", "infinity", "∞"}
_SUMS = re.compile(
    r"(?i)((grand|overall|geo(metric)?)[ _.]?)?"
    r"(totals?|sum|mean|average|avg|median|min|max|overall|score)"
    r"([ _](time|score))?( ?[(\[].*[)\]])?:?"
)
# Headers that say what a column holds.
_NAMES = re.compile(r"(?i)((submission|entry|algorithm|method|optimi[sz]er|arm)s?[ _]?)?(names?)?")
_NOTES = re.compile(r"(?i)(note|comment|remark|description|date)s?")
_ROW_NUMBERS = re.compile(r"(?i)#|id|index|no\.?|rank|place")


def read_table(path: Path, times: Times) -> None:
    delimiter, rows = _rows(path, times.warnings)
    (_, header), *body = _from_header(rows, path)
    entry, others = _text_columns(header, body)
    if entry:
        times.warnings.append(f"The entries' names in {path} are taken from {header[entry]!r}.")
    for name in filter(None, (header[column] for column in others)):
        times.warnings.append(
            f"The column {name!r} of {path} is taken to be no workload, and was left out. If it is "
            "one, rename it, and write inf for a miss."
        )
    timed = [column for column in range(len(header)) if column not in (entry, *others)]
    names = {column: header[column] for column in timed if header[column]}
    for name, count in Counter(names.values()).items():
        if count > 1:
            raise InputError(f"{path} has {count} columns called {name!r}. Rename or remove one.")
    cells = [row[column] for _, row in body for column in timed]
    mark = decimal_mark(
        pa.array(cells, pa.string()),
        lambda at: f"{path}, line {body[at // len(timed)][0]}",
        remedy="",
        trusts_point=delimiter != ";",
    )
    time_of = dict(zip(cells, _times(cells, mark).tolist(), strict=True))
    for line, row in body:
        where = f"{path}, line {line},"
        if not row[entry]:
            place = f"the column {header[entry]!r}" if entry else "its first column"
            raise InputError(f"{where} has times but no name in {place}. Add one.")
        if _SUMS.fullmatch(row[entry]):
            times.warnings.append(
                f"{where} sums up the others as {row[entry]!r}, and was left out."
            )
            continue
        if stray := [row[column] for column in timed if row[column] and column not in names]:
            raise InputError(
                f"{where} has {stray[0]!r} in a column without a name. Name the column. If commas "
                "separate the columns, numbers need a decimal point or quotes."
            )
        for column, workload in names.items():
            if math.isnan(time := time_of[row[column]]):
                raise InputError(
                    f"{where} has {row[column]!r}, which is not a time. Write a number, or inf "
                    "for a miss."
                )
            times.add(row[entry], workload, time, where)


def _text_columns(header: list[str], body: list[Row]) -> tuple[int, list[int]]:
    """The column of the entries' names, and the others that hold no times, such as notes."""
    columns = list(zip(*(row for _, row in body), strict=True))
    notes = [i for i, name in enumerate(header) if _NOTES.fullmatch(name)]
    # What starts like a number, such as `12 s`, is a time with a mistake in it.
    worded = [
        i
        for i, cells in enumerate(columns)
        if not all(map(_is_time, cells)) and not any(re.match(r"[\W_]*\d", x) for x in cells)
    ]
    called = [i for i, name in enumerate(header) if name and _NAMES.fullmatch(name)]
    distinct = [i for i in worded if i not in notes and len(set(columns[i]) - {""}) == len(body)]
    numbers = all(map(_is_time, columns[0]))
    likely = [i for i in called if not i or not all(map(_is_time, columns[i]))]
    entry = (likely or (distinct if numbers or 0 in notes else []) or [0])[0]
    left_out = {*notes, *(i for i in worded if header[i])}
    left_out |= {
        i for i, name in enumerate(header) if _ROW_NUMBERS.fullmatch(name) or _SUMS.fullmatch(name)
    }
    if entry and not (numbers and header[0]):
        left_out.add(0)
    return entry, sorted(left_out - {entry})


def _from_header(rows: list[Row], path: Path) -> list[Row]:
    """Leaves out titles above the header, and empty or numbering columns to its left."""
    timed = (i for i, (_, row) in enumerate(rows) if any(map(_is_time, filter(None, row[1:]))))
    above = rows[: next(timed, len(rows))]
    start = max(range(len(above)), key=lambda i: sum(map(bool, above[i][1][1:])), default=0)
    if not above or not any(above[start][1][1:]) or start + 1 == len(rows):
        raise InputError(
            f"{path} holds no table of times. Give a row of workloads' names, and then a row for "
            "each entry that starts with its name."
        )
    rows = rows[start:]
    while len(rows[0][1]) > 2 and not rows[0][1][0]:
        first = [row[0] for _, row in rows[1:]]
        numbered = all(map(str.isdigit, first)) and not any(_is_time(x[1]) for _, x in rows[1:])
        if any(first) and not numbered:
            break
        rows = [(line, row[1:]) for line, row in rows]
    return rows


def _rows(path: Path, warnings: list[str]) -> tuple[str, list[Row]]:
    """The delimiter, and the rows that hold anything but a comment, all of one length."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    catalog.check_size(path)
    with unpacked(path, "a CSV file") as stream:
        if encoding_of(stream, EXCEL) == EXCEL:
            warnings.append(f"{path} is not UTF-8, and was read as {EXCEL}.")
        delimiter, found = read_rows(lines_of(stream, path, EXCEL), path)
        rows = [(line, list(map(tidy, row))) for line, row in found if not row[0].startswith("# ")]
    width = max((len(row) for _, row in rows), default=0)
    return delimiter, [(line, row + [""] * (width - len(row))) for line, row in rows]


def _times(cells: Sequence[str], mark: str) -> np.ndarray:
    """NaN unless a cell holds a miss, or a number with this decimal mark."""
    numbers = as_numbers(pa.array(cells, pa.string()), mark)
    return np.where([cell.lower() in _MISSES for cell in cells], math.inf, numbers)


@cache
def _is_time(cell: str) -> bool:
    return not all(np.isnan(_times([cell], mark)[0]) for mark in ".,")
