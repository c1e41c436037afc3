"""Reads sentences with their translations: from two aligned files, from a table, or from TFDS."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from babel.core import get_global

from echo_bench.data.cache import cache_folder, digest
from echo_bench.data.finding import stamps
from echo_bench.data.summary import Unreadable
from echo_bench.data.tables import cells
from echo_bench.data.text.documents import DocumentReader
from echo_bench.data.text.files import plain_name
from echo_bench.data.tfds.dataset import Records
from echo_bench.errors import InputError
from echo_bench.storage.files import drafting
from echo_bench.storage.sheets import tidy

WANTED = "two aligned files such as train.de and train.en, or a table with a column for each"
Pair = tuple[str, str]
_ABOUT_THE_DATA = re.compile(r"(_about|readme|licen[cs]e|copying|sources)(\..*)?")


@dataclass(frozen=True)
class PairReader:
    """`languages` names the source and the target: by their codes, or by their columns."""

    languages: Sequence[str]
    encoding: str
    unreadable: Unreadable

    def language_of(self, file: Path) -> int | None:
        """0 or 1, by the last word of the name that is a code of either: train.de-en.de is 0."""
        codes = [_code(each) for each in self.languages]
        found = [x for x in map(_code, re.findall(r"[a-z]+", plain_name(file))) if x in codes]
        # Both codes once name a table of both, as in train.de-en.txt.
        return codes.index(found[-1]) if len(found) % 2 else None

    def fits(self, file: Path) -> bool:
        name = plain_name(file)
        known = self.language_of(file) is not None or name.endswith(".txt") or cells.is_table(file)
        return known and not _ABOUT_THE_DATA.fullmatch(name)

    def read(self, files: Sequence[Path], notes: list[str]) -> Iterator[Pair]:
        sides = [[x for x in files if self.language_of(x) == side] for side in (0, 1)]
        if not all(sides):
            numbered = (each for file in files for each in self._table(file, notes))
        elif len(sides[0]) == len(sides[1]):
            numbered = (x for both in zip(*sides, strict=True) for x in self._aligned(*both))
        else:
            names = [", ".join(file.name for file in side) for side in sides]
            raise InputError(f"Each of {names[0]} needs one of {names[1]}. Keep only pairs.")
        for where, pair in numbered:
            if all(pair):
                yield pair
            elif any(pair):
                self.unreadable.add(where, "has a sentence without its translation")

    def from_tfds(self, records: Records) -> Iterator[Pair]:
        for _, block in records.in_blocks.in_order():
            for record in (each.parse() for each in block.each()):
                if missing := [name for name in self.languages if name not in record]:
                    raise InputError(f"{records.name} has {list(record)}, and no {missing[0]!r}.")
                source, target = (tidy(record[x].decode(errors="replace")) for x in self.languages)
                # WMT's own files have empty lines, which nobody can mend.
                yield from [(source, target)] if source and target else []

    def _aligned(self, source: Path, target: Path) -> Iterator[tuple[str, Pair]]:
        sides = [list(map(tidy, self._lines(file))) for file in (source, target)]
        for lines in sides:
            while lines and not lines[-1]:
                lines.pop()
        if len(sides[0]) != len(sides[1]):
            raise InputError(
                f"{source} has {len(sides[0]):,} lines and {target} has {len(sides[1]):,}, so they "
                "are not aligned. Give each sentence one line in both."
            )
        for number, pair in enumerate(zip(*sides, strict=True), 1):
            yield f"{source}, line {number}", pair

    def _table(self, file: Path, notes: list[str]) -> Iterator[tuple[str, Pair]]:
        if plain_name(file).endswith((".csv", ".parquet")):
            table = cells.read_tables([file], self.encoding, self.unreadable, notes)
            names = [cells.column_called(each, table) for each in self.languages]
            yield from ((where, (a, b)) for where, a, b in table[names].itertuples())
            return
        rows = (list(map(tidy, row)) for row in _rows_with_tabs(self._lines(file)))
        columns, header, width = None, None, 0
        for number, row in enumerate(rows, 1):
            if any(row) and columns is None:
                (columns, header), width = self._columns(file, row), len(row)
            if any(row[width:]):
                self.unreadable.add(f"{file}, line {number}", f"has {len(row)} cells, not {width}")
            elif columns and row != header:
                row += [""] * (max(columns) + 1 - len(row))
                yield f"{file}, line {number}", (row[columns[0]], row[columns[1]])

    def _columns(self, file: Path, first: list[str]) -> tuple[list[int], list[str] | None]:
        """The places of the source and the target, and the first row if it is a header."""
        if len(first) < 2:
            raise InputError(
                f"{file} starts with a line without a tab, and has no file in the other of "
                f"{' and '.join(self.languages)} beside it. Give {WANTED}, and name the two with "
                "--set languages=SOURCE,TARGET."
            )
        names, codes = [_code(x.lower()) for x in first], [_code(x.lower()) for x in self.languages]
        if set(codes) <= set(names):
            return [names.index(each) for each in codes], first
        if all(each.isdecimal() and int(each) > 0 for each in codes):
            return [int(each) - 1 for each in codes], None
        # Tatoeba's pairs come in a file named for the other language, with English first.
        english_first = [_code(plain_name(file).removesuffix(".txt")), "en"] == codes
        return [1, 0] if english_first else [0, 1], None

    def _lines(self, file: Path) -> Iterator[str]:
        return DocumentReader(self.encoding).all_lines(file, WANTED)


def unpacked(path: Path) -> Path:
    """The folder of a zip archive's files, in the cache. Any other path stays."""
    if path.suffix.lower() != ".zip":
        return path
    if not (folder := cache_folder() / "unpacked" / digest(stamps([path]), 24)).exists():
        try:
            with (
                zipfile.ZipFile(path) as archive,
                suppress(FileExistsError),
                drafting(folder, exclusive=True) as draft,
            ):
                archive.extractall(draft)
        except zipfile.BadZipFile as error:
            raise InputError(f"Cannot unpack {path}: {error}. Download it again.") from error
    return folder


def _code(language: str) -> str:
    """`deu` and `ger` are `de`."""
    return get_global("language_aliases").get(language, language)


def _rows_with_tabs(lines: Iterator[str]) -> Iterator[list[str]]:
    """Such files rarely quote. So quotes are text, unless a CSV writer would give that very line.

    The first row tells the width, and whether the writer quoted every cell, as R does.
    """
    width, quoting = 0, int(csv.QUOTE_MINIMAL)
    for line in (each.rstrip("\r\n") for each in lines):
        row = line.split("\t")
        if not width and line.strip():
            every = all(re.fullmatch(r'".*"', cell) for cell in row)
            width, quoting = len(row), csv.QUOTE_ALL if every else quoting
        if '"' in line and len(line) < csv.field_size_limit():
            parsed, written = next(csv.reader([line], delimiter="\t")), io.StringIO()
            csv.writer(written, delimiter="\t", quoting=quoting).writerow(parsed)  # type: ignore[arg-type]
            if len(parsed) == width and written.getvalue().rstrip("\r\n") == line:
                row = parsed
        yield row
