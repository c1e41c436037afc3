"""Reads a table of times as spreadsheets save it: a row an entry, and a column a workload."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from pathlib import Path

from echo_bench import catalog
from echo_bench.errors import InputError
from echo_bench.report.scoring.times import Times

_MISSES = {"", "inf", "+inf", "infinity", "∞", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_FOOTERS = {"total", "sum", "mean", "average", "median", "min", "max"}
_NUMBER = re.compile(r"([+-]?)([\d.,]*\d[\d.,]*)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,])\d{3})(?:\1\d{3})*")

# A line's number, and its cells.
_Row = tuple[int, list[str]]


def read_table(path: Path, times: Times) -> None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    delimiter, rows = _rows(catalog.read_text(path, fallback="cp1252"), path)
    (_, header), *body = rows = _from_header(rows, path)
    names = {column: name for column, name in enumerate(header) if column and name}
    for name, count in Counter(names.values()).items():
        if count > 1:
            raise InputError(f"{path} has {count} columns called {name!r}. Rename or remove one.")
    mark = _decimal_mark([(line, x) for line, row in body for x in row[1:]], delimiter, path)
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
            times.add(row[0], workload, _time(row[column], mark, where), where)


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


def _decimal_mark(cells: list[tuple[int, str]], delimiter: str, path: Path) -> str:
    """The mark that some number shows to be the decimal one. 1.234 alone does not."""
    shown: dict[str, str] = {}
    doubtful = None
    for line, cell in cells:
        match = _NUMBER.fullmatch(_bare(cell))
        if not match or not (marks := re.findall("[.,]", digits := match[2])):
            continue
        if match[3] or not _GROUPED.fullmatch(digits):
            shown.setdefault(marks[-1], cell)
        elif len(marks) > 1:
            shown.setdefault("." if marks[0] == "," else ",", cell)
        elif marks[0] == "," or delimiter == ";":
            doubtful = doubtful or f"{path}, line {line}, has {cell!r}"
    if len(shown) > 1:
        raise InputError(f"{path} mixes {shown['.']!r} and {shown[',']!r}. Use one decimal mark.")
    if doubtful and not shown:
        raise InputError(
            f"{doubtful}, which may have decimals or thousands. Save the numbers without "
            "thousands separators, and with more or fewer than three decimals."
        )
    return next(iter(shown), ".")


def _time(cell: str, mark: str, where: str) -> float:
    if cell.lower() in _MISSES:
        return math.inf
    if match := _NUMBER.fullmatch(_bare(cell)):
        whole, _, part = match[2].partition(mark)
        if _GROUPED.fullmatch(whole):
            whole = re.sub("[.,]", "", whole)
        if (whole + part).isdigit():
            return float(f"{match[1]}{whole}.{part}{match[3] or ''}")
    raise InputError(
        f"{where} has {cell!r}, which is not a time. Write a number, or inf for a miss."
    )


def _is_time(cell: str) -> bool:
    return cell.lower() in _MISSES or bool(_NUMBER.fullmatch(_bare(cell)))


def _bare(cell: str) -> str:
    """Without the spaces or apostrophes that group thousands."""
    return re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell).replace("\u2212", "-")


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").split())
