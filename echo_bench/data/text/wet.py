"""Reads Common Crawl's WET files: WARC archives of the text of web pages."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warcio.archiveiterator import ArchiveIterator
from warcio.exceptions import ArchiveLoadFailed

from echo_bench.data.formats import TextFormat
from echo_bench.data.text.documents import DocumentReader
from echo_bench.errors import InputError
from echo_bench.text_files import MAX_LINE_CHARACTERS


class _Strict:
    """A stream whose truncation is an error. warcio takes gzip's EOFError for the file's end."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def read(self, size: int = -1) -> bytes:
        try:
            return self._stream.read(size)
        except EOFError as error:
            raise ArchiveLoadFailed(error) from error


def read_pages(_: DocumentReader, stream: Any, name: Path) -> Iterator[str]:
    """The text of each page in a WET file that is already decompressed."""
    damaged = InputError(f"{name} is cut short or damaged. Download it again.")
    records = ArchiveIterator(_Strict(stream), no_record_parse=True)
    try:
        for record in records:
            length = record.rec_headers.get_header("Content-Length", "")
            if not length.isdecimal() or records.err_count:
                raise damaged
            if record.rec_type in ("request", "response"):
                raise InputError(f"{name} is a raw WARC file. Give the crawl's WET files instead.")
            page = f"{name}: the page {record.rec_headers.get_header('WARC-Target-URI')}"
            if record.length > MAX_LINE_CHARACTERS:
                raise InputError(f"{page} is over the limit of {MAX_LINE_CHARACTERS:,} bytes.")
            content = record.raw_stream.read()
            if len(content) < record.length:
                raise damaged
            if record.rec_type == "conversion":
                yield _decode(content, page)
    except ArchiveLoadFailed as error:
        raise damaged from error
    if records.err_count:
        raise damaged


def _decode(content: bytes, page: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{page} is not UTF-8, as WET requires. Replace the file.") from error


FORMAT = TextFormat((".wet",), read_pages, start=b"WARC/1.")
