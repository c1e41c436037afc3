"""Reads a table of times as spreadsheets save it: a row an entry, and a column a workload."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path

from babel.numbers import parse_decimal
from bs4 import UnicodeDammit

from echo_bench import catalog
from echo_bench.errors import InputError
from echo_bench.report.scoring.times import Times

_MISSES = {"", "inf", "+inf", "infinity", "∞", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_FOOTERS = {"total", "sum", "mean", "average", "median", "min", "max"}
# A locale that writes 1,000.5 and one that writes 1.000,5.
_POINT, _COMMA = "en", "de"

# A line's number, and its cells.
_Row = tuple[int, list[str]]


def read_table(path: Path, times: Times) -> None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    delimiter, rows = _rows(_text(path, times.warnings), path)
    (_, header), *body = rows = _from_header(rows, path)
    names = {column: name for column, name in enumerate(header) if column and name}
    for name, count in Counter(names.values()).items():
        if count > 1:
            raise InputError(f"{path} has {count} columns called {name!r}. Rename or remove one.")
    locale = _locale([(line, x) for line, row in body for x in row[1:]], delimiter, path)
    for line, row in body:
        where = f"{path}, line {line},"
        if not row[0]:
            raise InputError(f"{where} has times but no name in its first column. Add one.")
        if row[0].lower().rstrip(":") in _FOOTERS:
            times.warnings.append(f"{where} sums up the others as {row[0]!r}, and was left out.")
            continue
        if stray := [x for column, x in enumerate(row) if column and x and column not in names]:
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
            times.add(row[0], workload, time, where)


def _text(path: Path, warnings: list[str]) -> str:
    raw = catalog.read_bytes(path) or b"\n"  # The library would log an empty file as damaged.
    # Excel saves in cp1252. Latin-1 takes any byte, so the library never goes on to guess.
    text = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252", "latin-1"])
    if not str(text.original_encoding).startswith("utf"):
        if b"\0" in raw:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
        warnings.append(f"{path} is not UTF-8, and was read as {text.original_encoding}.")
    return text.unicode_markup or ""


def _rows(text: str, path: Path) -> tuple[str, list[_Row]]:
    """The delimiter, and the rows that hold anything, all of one length."""
    stated = re.match(r'"?sep=(.)"?\r?\n', text)
    lines = "\n" + text[stated.end() :] if stated else text
    tables = {}
    for delimiter in stated[1] if stated else "\t;|,":
        reader = csv.reader(
            io.StringIO(lines, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [_tidy(cell) for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path} is not a CSV table ({error}). Save it as CSV.") from error
        tables[delimiter] = [x for x in rows if any(x[1]) and not x[1][0].startswith(("# ", "```"))]
    # The last rows decide, since notes above the header mislead csv.Sniffer.
    delimiter = max(tables, key=lambda key: sum(len(row) > 1 for _, row in tables[key][-2:]))
    width = max((len(row) for _, row in tables[delimiter]), default=0)
    rows = [(line, row + [""] * (width - len(row))) for line, row in tables[delimiter]]
    return delimiter, rows


def _from_header(rows: list[_Row], path: Path) -> list[_Row]:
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


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").split())
