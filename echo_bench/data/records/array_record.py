"""ArrayRecord, read from its start to its end.

Its library reads only files, so it is given a sparse one that holds the block. Here we only follow
the chunks' headers, to tell which records the block has. The layout is Riegeli's.
"""

import struct
import tempfile
import threading
from functools import lru_cache

from echo_bench.data.records.file import Block, Place, Record, RecordFile
from echo_bench.data.records.tf_example import parse_example

# At each multiple of `_PAGE` in the file, so many bytes interrupt whatever is there.
_PAGE, _PAGE_HEADER = 1 << 16, 24
# A hash, the size of the data, its hash, the records times 256 plus a type, and the decoded size.
_CHUNK_HEADER = struct.Struct("<8xQ8xQ8x")
_OPEN_FILES = 64


class ArrayRecordFile(RecordFile):
    description = "ArrayRecord"
    suffix = r"(array_record|arrayrecord)(-\d+-of-\d+)?"

    def blocks(self, size: int) -> list[Block]:
        _reader(self)
        return super().blocks(size)

    def count(self) -> int:
        return _reader(self).count

    def cut(self, content: bytes, first: Place) -> tuple[list[bytes], int]:
        reader, end = _reader(self), first.offset + len(content)
        offset, index = first
        # The chunks after the last record hold the file's index.
        while index < reader.count and (data := _after(offset, _CHUNK_HEADER.size)) <= end:
            header = content[offset - first.offset : data - first.offset]
            if len(header) > _CHUNK_HEADER.size:
                before = -offset % _PAGE
                header = header[:before] + header[before + _PAGE_HEADER :]
            size, records = _CHUNK_HEADER.unpack(header)
            records >>= 8
            # A chunk is padded to a byte for each record, and never starts inside a page's header.
            stop = max(_after(data, size), offset + records)
            stop += (_PAGE_HEADER + 1 - stop % _PAGE) * (0 < stop % _PAGE <= _PAGE_HEADER)
            if stop > self.stored.size:
                raise self.damaged(f"no chunk starts at byte {offset:,}")
            if stop > end:
                self.check_size(size, "a group of records", "Write it with a smaller group_size.")
                break
            offset, index = stop, index + records
        used = len(content) if index >= reader.count else offset - first.offset
        return reader.read(content, first, index), used

    @staticmethod
    def parse(record: bytes) -> Record:
        return parse_example(record)


class _Reader:
    def __init__(self, file: ArrayRecordFile) -> None:
        from array_record.python.array_record_module import ArrayRecordReader

        self._file, self._lock, size = file, threading.Lock(), file.stored.size
        self._sparse = tempfile.NamedTemporaryFile()  # noqa: SIM115
        start, more = size, 4 * _PAGE
        # The index is at the end, and has no stated size.
        while start and more <= 4096 * _PAGE:
            start, stop, more = max(start - more, 0), start, 4 * more
            self._write(file.stored.read(start, stop), start)
            options = "readahead_buffer_size:0,max_parallelism:0"
            self._reader = ArrayRecordReader(self._sparse.name, options)
            if self._reader.ok():
                self.count = self._reader.num_records()
                return
        raise file.damaged("it has no index at its end")

    def read(self, content: bytes, first: Place, stop: int) -> list[bytes]:
        if stop <= first.record:
            return []
        with self._lock:
            self._write(content, first.offset)
            try:
                return self._reader.read(first.record, stop)
            except (RuntimeError, IndexError, ValueError) as error:
                raise self._file.damaged(error) from error
            finally:
                self._sparse.truncate(0)

    def _write(self, content: bytes, offset: int) -> None:
        self._sparse.seek(offset)
        self._sparse.write(content)
        self._sparse.flush()


_reader = lru_cache(_OPEN_FILES)(_Reader)


def _after(offset: int, size: int) -> int:
    """Where `size` bytes of data end that start at `offset`."""
    pages = (size + (offset - _PAGE_HEADER - 1) % _PAGE) // (_PAGE - _PAGE_HEADER)
    return offset + size + pages * _PAGE_HEADER
