"""Reads the documents of one file: its lines, its JSON records, or a column of its table."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from echo_bench.data.formats import TextFormat, formats
from echo_bench.data.listing import File
from echo_bench.data.split_names import SplitNames
from echo_bench.errors import InputError
from echo_bench.storage.sheets import DELIMITERS, ID, SAMPLED_LINES, below_header, plain, read_rows
from echo_bench.text_files import is_unicode, lines_of, unpacked

# As `text_field`, this reads tables and records as plain lines.
WHOLE_LINE = "whole_line"
JSON, TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_WANTED = "text, JSON Lines, CSV, or a record file with its usual extension, such as .parquet"
_FEWEST_ROWS, _LONG_LINE, _SAMPLED_RECORDS = 5, 100_000, 100
Record = dict[str, Any]
# The text, and the split that a field of its own gives it.
Document = tuple[str, str | None]


@dataclass(frozen=True)
class DocumentReader:
    """Reads a file a document at a time. Every failure is an `InputError` that names the file."""

    encoding: str = "utf-8"
    text_field: str = "text"
    splits: SplitNames = field(default_factory=SplitNames)

    def __call__(self, path: Path) -> Iterator[Document]:
        file = File(path.name, str(path))
        with unpacked(path, _WANTED) as stream:
            head = stream.read(64)
            stream.seek(0)
            for each in formats(TextFormat):
                if head.startswith(each.start) if each.start else file.has_suffix(*each.suffixes):
                    yield from zip(each.read(self, stream, path), itertools.repeat(None))
                    return
            lines, first = lines_of(stream, path, self.encoding), []
            for line in itertools.islice(lines, SAMPLED_LINES):
                first.append(line)
                if len(line) > _LONG_LINE:
                    break
            lines, first = itertools.chain(first, lines), list(filter(str.strip, first))
            whole = self.text_field == WHOLE_LINE
            if not whole and (file.has_suffix(*JSON) or _are_records(first)):
                yield from self._documents(self._records(lines, path), path)
            elif not whole and (file.has_suffix(*TABLES) or self._is_table(first)):
                yield from self._documents(self._rows(lines, path, first), path)
            else:
                yield from ((text, None) for line in lines if (text := line.strip()))

    def _splitter(self, sample: list[Record], path: Path) -> Callable[[Record], str | None]:
        """Gives a record's split, if a field of the first records holds splits."""
        values: dict[str, set[str]] = {}
        for name, value in (each for record in sample for each in record.items()):
            if name != self.text_field:
                values.setdefault(name, set()).add(str(value).strip())
        # In a sorted file, all of the first records are for training.
        more = ["validation"] if len(sample) == _SAMPLED_RECORDS else []
        found = (
            name
            for name, own in values.items()
            if self.splits.may_be_column(name, max(own))
            and self.splits.is_column(name, [*own, *more] if own == {"train"} else own)
        )
        name = next(found, "")
        of_value = cache(lambda value: self.splits.of_value(name, value, path))
        return lambda record: of_value(str(record[name])) if name and name in record else None

    def _documents(self, records: Iterator[Record], path: Path) -> Iterator[Document]:
        sample = list(itertools.islice(records, _SAMPLED_RECORDS))
        split_of = self._splitter(sample, path)
        return ((x[self.text_field], split_of(x)) for x in itertools.chain(sample, records))

    def _records(self, lines: Iterator[str], path: Path) -> Iterator[Record]:
        name = self.text_field
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line.strip(), strict=False)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number}, is not a JSON record: {getattr(error, 'msg', error)}. "
                    f'Write one object a line, such as {{"{name}": "..."}}.'
                ) from error
            record = record if isinstance(record, dict) else {name: record}
            if not isinstance(text := record.get(name), str) or not is_unicode(text):
                found = json.dumps(text)[:40] if name in record else f"only {list(record)[:10]}"
                raise InputError(
                    f"{path}, line {number}, has no text in the field {name!r}; it has {found}. "
                    "Mend the record, or name the field with --set text_field=NAME."
                )
            yield record

    def _rows(self, lines: Iterator[str], path: Path, sample: list[str]) -> Iterator[Record]:
        name = plain(self.text_field)
        # A single column has no delimiter, and then a comma is part of the text.
        single = any(
            line.strip().strip('"').lower() == self.text_field.lower() for line in sample[:5]
        )
        _, rows = read_rows(lines, path, "" if single else DELIMITERS, strict=True)
        _, header, first, rows = below_header(
            rows, [] if name.isdecimal() else [name], lambda _: False
        )
        top = header or (first[0][1] if first else [""])
        names = list(map(plain, header or ())) or [str(at + 1) for at in range(len(top))]
        if name not in names and len(top) > 1:
            raise InputError(
                f"{path} is a table with no column called {self.text_field!r}: its first row is "
                f"{[cell[:30] for cell in top[:10]]}. Name the column of the text with --set "
                "text_field=NAME, or give its number if there is no header. To read every line "
                f"as it is, add --set text_field={WHOLE_LINE}."
            )
        column = names.index(name) if name in names else 0
        others = [(at, x) for at, x in enumerate(header or ()) if at != column]
        for line, row in itertools.chain(first, rows):
            if any(row[len(top) :]) or len(row) <= column:
                raise InputError(
                    f"{path}, line {line}, is not a row of its table: it has {len(row)} cells, not "
                    f"{len(top)}. Put text that holds the delimiter into quotes."
                )
            if text := row[column].strip():
                yield {x: row[at] if at < len(row) else "" for at, x in others} | {
                    self.text_field: text
                }

    def _is_table(self, lines: list[str]) -> bool:
        """Prose has commas too, but no header with the text's field, and no column of ids."""
        for mark in DELIMITERS:
            rows = [line.split(mark) for line in lines if mark in line]
            if len(rows) <= 0.9 * len(lines) or mark not in lines[0]:
                continue
            name = self.text_field.lower()
            if name.isdecimal() or name in (cell.strip().strip('"').lower() for cell in rows[0]):
                return True
            ids = [all(ID.fullmatch(x.strip()) for x in y) for y in zip(*rows[1:], strict=False)]
            if len(rows) >= _FEWEST_ROWS and any(ids) and not all(ids):
                return True
        return False


def is_text(file: File) -> bool:
    """By its name. The last form is that of shards without an extension, such as LM1B's."""
    others = (suffix for each in formats(TextFormat) for suffix in each.suffixes)
    known = file.has_suffix(".txt", ".text", ".tokens", ".raw", *JSON, *TABLES, *others)
    return known or bool(re.search(r"-\d+-of-\d+$", file.base))


def _are_records(lines: list[str]) -> bool:
    try:
        return bool(lines) and all(isinstance(json.loads(x, strict=False), dict) for x in lines)
    except (ValueError, RecursionError):
        return False
