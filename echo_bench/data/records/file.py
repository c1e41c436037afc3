"""What every format of record files gives: blocks, and the records in each."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from echo_bench.data.listing import File
from echo_bench.errors import InputError, format_bytes

# A record's fields by name: bytes, text, numbers, or lists of those.
Record = dict[str, Any]
# The most that is fetched to get at one record.
MAX_BLOCK_BYTES = 256_000_000
_GZIP = b"\x1f\x8b\x08"


class Place(NamedTuple):
    """Where a record starts in its file, and how many come before it."""

    offset: int
    record: int


class Block(NamedTuple):
    """Bytes that one request fetches. It stands for the records that end in it.

    Without a `first` record, only reading the block before tells where those start.
    """

    start: int
    stop: int
    first: Place | None


@dataclass(frozen=True)
class RecordFile(ABC):
    """A file of some format. Unless `indexed`, it is read from its start to its end.

    Attributes:
        fields: Those that will be used, if known. A format may leave the others out.
    """

    stored: File
    fields: tuple[str, ...] | None = None

    description: ClassVar[str]
    # Matches the end of the file's name, in lower case.
    suffix: ClassVar[str]
    # Whether each block knows its first record, so that blocks can be read in any order.
    indexed: ClassVar[bool] = False

    @classmethod
    def has_name(cls, name: str) -> bool:
        return bool(re.search(rf"\.({cls.suffix})(\.gz)?$", name.lower()))

    def blocks(self, size: int) -> list[Block]:
        end = self.stored.size
        starts = range(0, end, size)
        return [Block(x, min(x + size, end), None if x else Place(0, 0)) for x in starts]

    @abstractmethod
    def cut(self, content: bytes, first: Place) -> tuple[list[Any], int]:
        """The unparsed records that are whole in bytes from `first` on, and the bytes used."""

    @staticmethod
    def parse(record: Any) -> Record:
        """It runs beside decoding, in another process. For a damaged record, it is a ValueError."""
        return record

    def count(self) -> int | None:
        """The number of records, if the file states it."""
        return None

    def classes(self, field: str) -> list[str]:
        """The names of a field's labels, if the file states them."""
        return []

    def check_start(self, content: bytes, first: Place) -> None:
        if not first.offset and content.startswith(_GZIP):
            raise InputError(
                f"{self.stored} is packed with gzip, so it cannot be read in parts. Unpack it."
            )

    def check_size(self, size: int, what: str, remedy: str = "Leave it out.") -> None:
        if size > MAX_BLOCK_BYTES:
            raise InputError(
                f"{self.stored} has {what} of {format_bytes(size)}, over the limit of "
                f"{format_bytes(MAX_BLOCK_BYTES)}. {remedy}"
            )

    def damaged(self, cause: object) -> InputError:
        said = str(cause).strip().partition("\n")[0].rstrip(".")
        return InputError(
            f"{self.stored} is damaged, or is not {self.description}: {said}. Copy it again."
        )
