"""Reads the documents of one file: its lines, unless it is of one of the `formats`."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bs4.dammit import EncodingDetector

from echo_bench.data.formats import TextFormat, formats
from echo_bench.data.text.files import plain_name
from echo_bench.errors import InputError
from echo_bench.file_kinds import kind_of, refuse_other_kind

MAX_LINE_CHARACTERS = 100_000_000
# How many lines a format is shown, to recognise a file by.
FIRST_LINES = 100
_LONG_LINE = 100_000
# As `text_field`, this reads tables and records as plain lines.
WHOLE_LINE = "whole_line"

_DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
# Japanese and Korean mail encodings pass for ASCII but for this sequence.
_ISO_2022_SHIFT = "\x1b$"
_WANTED = "text, JSON Lines, CSV, or a record file with its usual extension, such as .parquet"
_NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its encoding, such as --set encoding=cp1252 or encoding=utf-16-le."
)


@dataclass(frozen=True)
class DocumentReader:
    """Reads a file a document at a time. Every failure is an `InputError` that names the file.

    Attributes:
        encoding: Used only for files that are not UTF-8 and have no byte-order mark, so that
            naming it never garbles the other files of a folder.
        text_field: The field of a JSON record, or the column of a table, that holds its text.
    """

    encoding: str = "utf-8"
    text_field: str = "text"

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError as error:
            raise InputError(
                f"Unknown encoding {self.encoding!r}. Give one of Python's text encodings, such "
                "as cp1252 or shift_jis."
            ) from error

    def __call__(self, path: Path) -> Iterator[str]:
        with _explaining(path, _WANTED), _open(path) as stream:
            if found := self._format_of(stream, path):
                yield from found.read(self, stream, path)
            else:
                yield from (line for _, line in self.lines(stream, path))

    def all_lines(self, path: Path, wanted: str) -> Iterator[str]:
        """Each line with its end, blank ones too. `wanted` says what to give for another kind."""
        with _explaining(path, wanted), _open(path) as stream:
            yield from (line for _, line in self.lines(stream, path, whole=True))

    def lines(self, stream: Any, path: Path, whole: bool = False) -> Iterator[tuple[int, str]]:
        """The numbered lines that are not blank; or if `whole`, all with their spaces and ends."""
        for number, line in _lines(stream, path, self._encoding_of(stream)):
            # Joined files have byte-order marks inside, and DOS ends a file with Ctrl-Z.
            if whole:
                yield number, line.strip("\ufeff\x1a")
            elif line := line.strip().strip("\ufeff\x1a").strip():
                yield number, line

    def _format_of(self, stream: Any, path: Path) -> TextFormat | None:
        head, name, known = stream.read(64), plain_name(path), formats(TextFormat)
        stream.seek(0)
        if self.text_field == WHOLE_LINE:
            known = [each for each in known if not each.looks_like]
        for each in known:
            if head.startswith(each.start) if each.start else name.endswith(each.suffixes):
                return each
        first: list[str] = []
        with _open(path) as again:
            for number, line in self.lines(again, path, whole=True):
                first.append(line)
                if number == FIRST_LINES or len(line) > _LONG_LINE:
                    break
        return next(
            (x for x in known if x.looks_like and x.looks_like(first, self.text_field)), None
        )

    def _encoding_of(self, stream: Any) -> str:
        head = stream.read(8)
        stream.seek(0)
        # It finds no mark in fewer than four bytes, as in an empty UTF-16 file.
        _, marked = EncodingDetector.strip_byte_order_mark(head.ljust(4))
        if marked or codecs.lookup(self.encoding).name == "utf-8":
            return marked or "utf-8"
        encoding = "utf-8" if _is_utf8(stream) else self.encoding
        stream.seek(0)
        return encoding


@contextmanager
def _explaining(path: Path, wanted: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        if kind_of(path) != "a gzip archive":
            refuse_other_kind(path, wanted)
        raise
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Mend or replace the file.") from error


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """A file's bytes, decompressed by what it holds: browsers unpack a .gz and keep its name."""
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        head = stream.peek(8)
        for magic, module in _DECOMPRESSORS.items():
            if re.match(magic, head):
                stream = stack.enter_context(module.open(stream))
        yield stream


def _lines(stream: Any, path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    wrong = f"is not {encoding.upper()} text. {_NAME_THE_ENCODING}"
    # Bad bytes become surrogates instead of failing a whole block, so their line is known.
    with io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
        lines = iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), "")
        try:
            for number, line in enumerate(lines, 1):
                if "\0" in line:
                    raise InputError(f"{path}, line {number}, holds a zero byte, so it {wrong}")
                if _ISO_2022_SHIFT in line or not is_unicode(line):
                    raise InputError(f"{path}, line {number}, {wrong}")
                if len(line) - line.endswith("\n") > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}, is over the limit of {MAX_LINE_CHARACTERS:,} "
                        "characters. Break it into shorter lines."
                    )
                yield number, line
        except UnicodeError as error:
            raise InputError(f"{path} {wrong}") from error


def is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _is_utf8(stream: Any) -> bool:
    blocks = codecs.iterdecode(iter(lambda: stream.read(1 << 20), b""), "utf-8")
    try:
        return not any("\0" in block or _ISO_2022_SHIFT in block for block in blocks)
    except UnicodeDecodeError:
        return False
