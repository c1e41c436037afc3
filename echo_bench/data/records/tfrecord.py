"""TFRecord: each record is its length, that length's checksum, its bytes, and their checksum."""

import struct

import google_crc32c

from echo_bench.data.records.file import Place, Record, RecordFile
from echo_bench.data.records.tf_example import parse_example

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4


class TfRecordFile(RecordFile):
    description = "TFRecord"
    suffix = r"(tfrecords?|tfrec)(-\d+-of-\d+)?"

    def cut(self, content: bytes, first: Place) -> tuple[list[bytes], int]:
        self.check_start(content, first)
        records, used = [], 0
        while (start := used + _HEADER.size) <= len(content):
            length, checksum = _HEADER.unpack_from(content, used)
            if checksum != _checksum(content[used : start - _CHECKSUM_BYTES]):
                raise self.damaged(f"no record starts at byte {first.offset + used:,}")
            if (stop := start + length + _CHECKSUM_BYTES) > len(content):
                self.check_size(length, "a record")
                break
            records.append(content[start:stop])
            used = stop
        return records, used

    @staticmethod
    def parse(record: bytes) -> Record:
        content, checksum = record[:-_CHECKSUM_BYTES], record[-_CHECKSUM_BYTES:]
        if _checksum(content) != int.from_bytes(checksum, "little"):
            raise ValueError("its checksum is wrong")
        return parse_example(content)


def as_record(content: bytes) -> bytes:
    length = len(content).to_bytes(8, "little")
    return b"".join(x + _checksum(x).to_bytes(_CHECKSUM_BYTES, "little") for x in (length, content))


def _checksum(content: bytes) -> int:
    """CRC-32C, masked as the format has it."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
