"""Parquet, as Hugging Face writes it. A block is some neighbouring row groups."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from echo_bench.data.records.file import Block, Place, Record, RecordFile, Stored


class ParquetFile(RecordFile):
    description = "Parquet"
    suffix = r"parquet(-\d+-of-\d+)?"
    indexed = True

    def blocks(self, size: int) -> list[Block]:
        blocks: list[Block] = []
        for group in self._groups.values():
            remedy = "Write it again with a smaller row_group_size."
            self.check_size(group.stop - group.start, "a row group", remedy)
            if blocks and blocks[-1].stop - blocks[-1].start < size:
                blocks[-1] = blocks[-1]._replace(stop=group.stop)
            else:
                blocks.append(group)
        return blocks

    def cut(self, content: bytes, first: Place) -> tuple[list[Record], int]:
        stop = first.offset + len(content)
        groups = [n for n, x in self._groups.items() if first.offset <= x.start < stop]
        with self._opened(_Bytes(self.stored, content, first.offset), self._metadata) as file:
            table = file.read_row_groups(
                groups, self.fields and list(self.fields), use_threads=False
            )
            return table.to_pylist(), len(content)

    @staticmethod
    def parse(record: Record) -> Record:
        """An image is a pair of its bytes and its path."""
        return {
            k: x["bytes"] if isinstance(x, dict) and "bytes" in x else x for k, x in record.items()
        }

    def count(self) -> int:
        return self._metadata.num_rows

    def classes(self, field: str) -> list[str]:
        with suppress(KeyError, TypeError, ValueError):
            described = json.loads(self._metadata.metadata[b"huggingface"])
            return list(described["info"]["features"][field]["names"])
        return []

    @cached_property
    def _metadata(self) -> Any:
        with self._opened(_Bytes(self.stored)) as file:
            return file.metadata

    @cached_property
    def _groups(self) -> dict[int, Block]:
        """For each row group that has rows, the bytes that span the fields in use."""
        groups, rows = {}, 0
        for number in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(number)
            columns = list(map(group.column, range(group.num_columns)))
            used = [x for x in columns if x.path_in_schema.split(".")[0] in (self.fields or ())]
            spans = [
                (x.dictionary_page_offset or x.data_page_offset, x.total_compressed_size)
                for x in used or columns
            ]
            if group.num_rows:
                start = min(spans)[0]
                groups[number] = Block(start, sum(max(spans)), Place(start, rows))
            rows += group.num_rows
        return groups

    @contextmanager
    def _opened(self, source: "_Bytes", metadata: Any = None) -> Iterator[Any]:
        import pyarrow.parquet

        try:
            yield pyarrow.parquet.ParquetFile(
                source, metadata=metadata, pre_buffer=False, page_checksum_verification=True
            )
        except (pyarrow.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # It comes from the storage, and not from Arrow.
                raise
            raise self.damaged(error) from error


class _Bytes(io.RawIOBase):
    """A file, of which `content` from `offset` on is fetched already."""

    def __init__(self, stored: Stored, content: bytes = b"", offset: int = 0) -> None:
        self._stored, self._content, self._offset, self._position = stored, content, offset, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._stored.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, self._position = self._position, min(self._position + size, self._stored.size)
        if self._offset <= start and self._position <= self._offset + len(self._content):
            return self._content[start - self._offset : self._position - self._offset]
        return self._stored.read(start, self._position)
