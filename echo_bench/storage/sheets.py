"""Reads the rows of a table as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from bs4 import UnicodeDammit

from echo_bench import catalog
from echo_bench.errors import InputError
from echo_bench.file_kinds import refuse_other_kind

# A line's number, and its cells.
Row = tuple[int, list[str]]


def read_sheet(
    path: Path, warnings: list[str], most_bytes: int = catalog.MAX_FILE_BYTES
) -> tuple[str, list[Row]]:
    """The delimiter, and the rows that hold anything, all of one length."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    return _rows(_text(path, warnings, most_bytes), path)


def tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").split())


def _text(path: Path, warnings: list[str], most_bytes: int) -> str:
    # The library would log an empty file as damaged.
    raw = catalog.read_bytes(path, most_bytes) or b"\n"
    # Excel saves in cp1252. Latin-1 takes any byte, so the library never goes on to guess.
    text = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252", "latin-1"])
    if "\0" in (text.unicode_markup or "") or not str(text.original_encoding).startswith("utf"):
        refuse_other_kind(path, "a CSV file")
    if not str(text.original_encoding).startswith("utf"):
        if b"\0" in raw:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
        warnings.append(f"{path} is not UTF-8, and was read as {text.original_encoding}.")
    return text.unicode_markup or ""


def _rows(text: str, path: Path) -> tuple[str, list[Row]]:
    stated = re.match(r'"?sep=(.)"?\r?\n', text)
    lines = "\n" + text[stated.end() :] if stated else text
    tables = {}
    for delimiter in stated[1] if stated else "\t;|,":
        reader = csv.reader(
            io.StringIO(lines, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [tidy(cell) for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path} is not a CSV table ({error}). Save it as CSV.") from error
        tables[delimiter] = [x for x in rows if any(x[1]) and not x[1][0].startswith(("# ", "```"))]
    # The last rows decide, since notes above the header mislead csv.Sniffer.
    delimiter = max(tables, key=lambda key: sum(len(row) > 1 for _, row in tables[key][-2:]))
    width = max((len(row) for _, row in tables[delimiter]), default=0)
    rows = [(line, row + [""] * (width - len(row))) for line, row in tables[delimiter]]
    return delimiter, rows
