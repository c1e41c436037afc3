"""Reads JSON Lines: a record, or a bare string, on each line."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from echo_bench.data.formats import TextFormat
from echo_bench.data.text.documents import DocumentReader, is_unicode
from echo_bench.errors import InputError


def read_records(reader: DocumentReader, stream: IO[bytes], path: Path) -> Iterator[str]:
    for number, line in reader.lines(stream, path):
        yield _text_of(line, reader.text_field, f"{path}, line {number},")


def are_records(lines: Sequence[str], _: str) -> bool:
    try:
        records = [json.loads(line, strict=False) for line in lines if line.strip()]
    except (ValueError, RecursionError):
        return False
    return bool(records) and all(isinstance(record, dict) for record in records)


def _text_of(line: str, field: str, place: str) -> str:
    try:
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{place} is not a JSON record: {getattr(error, 'msg', error)}. Write one object "
            f'a line, such as {{"{field}": "..."}}.'
        ) from error
    text = record.get(field) if isinstance(record, dict) else record
    if not isinstance(text, str):
        if isinstance(record, dict) and field in record:
            raise InputError(
                f"{place} has {json.dumps(text)[:40]} in the field {field!r}, which "
                "is not text. Mend or remove the record."
            )
        found = f"the fields {list(record)[:10]}" if isinstance(record, dict) else "no fields"
        raise InputError(
            f"{place} has no text in the field {field!r}; it has {found}. Write one "
            "object a line, and name the field with --set text_field=NAME."
        )
    if not is_unicode(text):
        raise InputError(f"{place} escapes half of a surrogate pair. Mend or remove the record.")
    return text


FORMAT = TextFormat((".jsonl", ".ndjson", ".json"), read_records, looks_like=are_records)
