"""Reads a table of times as spreadsheets save it: a row an entry, and a column a workload."""

import math
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from babel.numbers import parse_decimal

from echo_bench.errors import InputError
from echo_bench.report.scoring.times import Times
from echo_bench.storage.sheets import Row, read_sheet

_MISSES = {"", "inf", "+inf", "infinity", "∞", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_FOOTERS = {"total", "sum", "mean", "average", "median", "min", "max"}
# Headers that say what a column holds.
_NAMES = re.compile(r"(?i)((submission|entry|algorithm|method|optimi[sz]er|arm)s?[ _]?)?(names?)?")
_NOTES = re.compile(r"(?i)(note|comment|remark|description|date)s?")
_ROW_NUMBERS = re.compile(r"(?i)#|id|index|no\.?|rank|place")
# A locale that writes 1,000.5 and one that writes 1.000,5.
_POINT, _COMMA = "en", "de"


def read_table(path: Path, times: Times) -> None:
    delimiter, rows = read_sheet(path, times.warnings)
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
    locale = _locale([(line, row[x]) for line, row in body for x in timed], delimiter, path)
    for line, row in body:
        where = f"{path}, line {line},"
        if not row[entry]:
            place = f"the column {header[entry]!r}" if entry else "its first column"
            raise InputError(f"{where} has times but no name in {place}. Add one.")
        if row[entry].lower().rstrip(":") in _FOOTERS:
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
            if (time := _time(row[column], locale)) is None:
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
    left_out |= {i for i, name in enumerate(header) if _ROW_NUMBERS.fullmatch(name)}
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


def _locale(cells: list[tuple[int, str]], delimiter: str, path: Path) -> str:
    """The locale that the numbers are written in. 1.5 shows it, and 1.234 alone does not."""
    shown: dict[str, str] = {}
    doubtful = None
    for line, cell in cells:
        by_point, by_comma = _time(cell, _POINT), _time(cell, _COMMA)
        if by_point == by_comma:
            continue
        if by_point is None or by_comma is None:
            shown.setdefault(_POINT if by_comma is None else _COMMA, cell)
        elif "," in cell or delimiter == ";":
            doubtful = doubtful or f"{path}, line {line}, has {cell!r}"
    if len(shown) > 1:
        raise InputError(
            f"{path} mixes {shown[_POINT]!r} and {shown[_COMMA]!r}. Use one decimal mark."
        )
    if doubtful and not shown:
        raise InputError(
            f"{doubtful}, which may have decimals or thousands. Save the numbers without "
            "thousands separators, and with more or fewer than three decimals."
        )
    return next(iter(shown), _POINT)


def _time(cell: str, locale: str) -> float | None:
    """None unless the cell holds a miss, or a number as `locale` writes it."""
    if cell.lower() in _MISSES:
        return math.inf
    # Spaces and apostrophes group thousands, whatever the decimal mark.
    bare = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell).replace("\u2212", "-").removeprefix("+")
    with suppress(ValueError, ArithmeticError):
        # Babel would read a workload's name such as 1_2 as 12.
        return None if "_" in bare else float(parse_decimal(bare, locale, strict=True))
    return None


def _is_time(cell: str) -> bool:
    return _time(cell, _POINT) is not None or _time(cell, _COMMA) is not None
