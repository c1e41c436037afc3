"""Reads sentences with their translations: from two aligned files, from a table, or from TFDS."""

import itertools
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from babel import Locale, localedata
from babel.core import get_global

from echo_bench.data.cache import cache_folder, digest
from echo_bench.data.intake import Intake
from echo_bench.data.listing import File, local_file, stamps
from echo_bench.data.split_names import words
from echo_bench.data.table import Table, is_table, read_table
from echo_bench.data.tfds.dataset import Records
from echo_bench.errors import InputError
from echo_bench.storage.files import drafting
from echo_bench.storage.sheets import ID, SAMPLED_LINES, plain, tidy
from echo_bench.text_files import read_lines

WANTED = (
    "two aligned files such as train.de and train.en, a table with a column for each, or TFDS data"
)
_SIDES = (("source", "src"), ("target", "tgt", "trg"))
_NO_GROUP: dict[str, str] = {}


class Pairs(NamedTuple):
    sources: list[str]
    targets: list[str]
    split_of: list[str]
    groups: list[Any]


def from_files(intake: Intake, languages: Sequence[str]) -> Pairs:
    """`languages` names the source and the target: by their codes, or by their columns."""
    codes, pairs = list(map(_code, languages)), Pairs([], [], [], [])

    def side_of(file: File) -> int | None:
        """By the last word of the name that is a code of either: train.de-en.de is the source."""
        found = [x for x in map(_code, re.findall(r"[a-z]+", file.base.lower())) if x in codes]
        # Both codes once name a table of both, as in train.de-en.txt.
        return codes.index(found[-1]) if len(found) % 2 else None

    files = intake.fitting(lambda x: side_of(x) is not None or x.has_suffix(".txt") or is_table(x))
    for split, each in intake.by_split(files).items():
        sides = [[file for file in each if side_of(file) == side] for side in (0, 1)]
        for source, target in _matched(sides[0], sides[1], codes) if all(sides) else ():
            _add(intake, pairs, _aligned(intake, source, target, split), ["1", "2"])
        for file in (x for x in each if not all(sides) or side_of(x) is None):
            table = _table(intake, file, split, codes)
            if len(table.columns) < 2 and all(sides):
                intake.not_read("Files of one column", [file.name])
            else:
                _add(intake, pairs, table, _columns(table, file, languages))
    stems = {file.name.rpartition(".")[0] for file in files}
    intake.set_aside(intake.unread(lambda x: x.name.rpartition(".")[0] in stems), "Other languages")
    return pairs


def from_tfds(used: Mapping[str, Records], languages: Sequence[str]) -> Pairs:
    pairs = Pairs([], [], [], [])
    for split, records in used.items():
        for record in (each.parse() for each in records.in_blocks.each()):
            for name in languages:
                if name not in record:
                    raise InputError(f"{records.name} has {list(record)}, and no {name!r}.")
            texts = [tidy(record[name].decode(errors="replace")) for name in languages]
            # WMT's own files have empty lines, which nobody can mend.
            for column, value in (
                zip(pairs, (*texts, split, _NO_GROUP), strict=True) if all(texts) else ()
            ):
                column.append(value)
    return pairs


def unzipped(path: str) -> str:
    """The folder of a zip archive's files, in the cache. Any other path stays."""
    if (
        not (archive := Path(path).expanduser().absolute()).is_file()
        or archive.suffix.lower() != ".zip"
    ):
        return path
    folder = cache_folder() / "unpacked" / digest(stamps([local_file("", str(archive))]), 24)
    if not folder.exists():
        try:
            with (
                zipfile.ZipFile(archive) as opened,
                suppress(FileExistsError),
                drafting(folder, exclusive=True) as draft,
            ):
                opened.extractall(draft)
        except zipfile.BadZipFile as error:
            raise InputError(f"Cannot unpack {path}: {error}. Download it again.") from error
    return str(folder)


def _matched(sources: list[File], targets: list[File], codes: list[str]) -> list[tuple[File, File]]:
    """Several files of a language go with those whose names are otherwise the same."""

    def rest(file: File) -> str:
        marks = (*codes, *_SIDES[0], *_SIDES[1], "ref")
        return " ".join(x for x in words(file.name) if _code(x) not in marks)

    ours, theirs = (sorted(side, key=rest) for side in (sources, targets))
    if len(ours) + len(theirs) > 2 and list(map(rest, ours)) != list(map(rest, theirs)):
        names = [", ".join(file.name for file in side) for side in (ours, theirs)]
        raise InputError(f"Each of {names[0]} needs one of {names[1]}. Keep only pairs.")
    target_of = dict(zip(ours, theirs, strict=True))
    return [(source, target_of[source]) for source in sources]


def _add(intake: Intake, pairs: Pairs, table: Table, columns: Sequence[str]) -> None:
    sources, targets = (table.columns[name].to_pylist() for name in columns)
    alone = [bool(a) != bool(b) for a, b in zip(sources, targets, strict=True)]
    table.refuse(intake, alone, lambda _: "it has a sentence without its translation")
    kept = [bool(text and split) for text, split in zip(sources, table.split_of, strict=True)]
    fields: tuple[Any, ...] = sources, targets, table.split_of, table.group_cells(intake)
    for column, values in zip(pairs, fields, strict=True):
        column += itertools.compress(values, kept)


def _aligned(intake: Intake, source: File, target: File, split: str) -> Table:
    sides = [list(map(tidy, read_lines(x.path, intake.encoding, WANTED))) for x in (source, target)]
    for lines in sides:
        while lines and not lines[-1]:
            lines.pop()
    if len(sides[0]) != len(sides[1]):
        raise InputError(
            f"{source} has {len(sides[0]):,} lines and {target} has {len(sides[1]):,}, so they "
            "are not aligned. Give each sentence one line in both."
        )
    columns = {
        name: pa.array(lines, pa.large_string()) for name, lines in zip("12", sides, strict=True)
    }
    return Table(
        columns, [(source, np.arange(len(sides[0])) + 1)], np.array([split] * len(sides[0]), object)
    )


def _table(intake: Intake, file: File, split: str, codes: list[str]) -> Table:
    """A header names a language or a side. Text with tabs need not have one."""
    saved, wanted = file.has_suffix(".csv"), [code for code in codes if not code.isdecimal()]

    def is_header(row: list[str]) -> bool:
        named = {*wanted, *_SIDES[0], *_SIDES[1]}.intersection(map(_code, row))
        return (
            bool(named or (saved and wanted) or _titled(row, wanted))
            or sum(plain(x) in _names() for x in row) > 1
        )

    if not saved:
        return read_table(intake, file, split, is_header=is_header, delimiters="\t")
    names = [*wanted, *(name for name, code in _names().items() if code in wanted)]
    return read_table(intake, file, split, names, is_header)


def _columns(table: Table, file: File, languages: Sequence[str]) -> list[str]:
    codes, own = list(map(_code, languages)), {_code(name): name for name in table.columns}
    for wanted in (codes, *zip(*_SIDES, strict=False), ("src", "trg")):
        if own.keys() >= set(wanted):
            return [own[name] for name in wanted]
    if titled := _titled(list(table.columns), codes):
        return titled
    if "1" not in table.columns or codes[0].isdecimal():
        return list(map(table.called, languages))
    # Tatoeba's pairs come in a file named for the other language, with English first.
    language = _code(file.base.lower().removesuffix(".txt"))
    if len(table.columns) > 1 and {language, "en"} == set(codes):
        return ["1", "2"] if codes[0] == "en" else ["2", "1"]
    samples = {name: cells[:SAMPLED_LINES].to_pylist() for name, cells in table.columns.items()}
    texts = [name for name, cells in samples.items() if not all(map(ID.fullmatch, cells))]
    if len(texts) > 2:  # A column of a few recurring words is a remark.
        texts = [name for name in texts if 4 * len(set(samples[name])) > len(samples[name])]
    if len(texts) != 2:
        raise InputError(
            f"{file} has {len(texts)} column(s) of text, and no file in the other of "
            f"{' and '.join(languages)} beside it. Give {WANTED}. To choose two columns, add "
            "--set languages=SOURCE,TARGET with their numbers."
        )
    return texts


def _titled(cells: list[str], codes: list[str]) -> list[str]:
    """The one cell for each language, such as `de-DE`, `en_text` or `Englisch`, or nothing."""
    locales = [Locale(code) for code in codes if localedata.exists(code)]
    found = []
    for code in codes:
        names = {code, *(plain(x.languages.get(code, code)) for x in locales)}
        short = (x for x in cells if len(words(x)) < 3)
        found.append([x for x in short if names & {*words(x), *map(_code, words(x))}])
    return [x[0] for x in found] if [*map(len, found)] == [1, 1] and found[0] != found[1] else []


def _code(language: str) -> str:
    """`deu` and `German` are `de`."""
    return _names().get(name := plain(language)) or get_global("language_aliases").get(name, name)


@cache
def _names() -> dict[str, str]:
    """The code of each language, by its name in English."""
    return {
        plain(x): code
        for code, x in Locale("en").languages.items()
        if len(code) == 2 and len(x) > 3
    }
