"""WebDataset: neighbours in a tar file whose names differ only in the extension are one record."""

import io
import tarfile
from collections.abc import Iterator

from echo_bench.data.listing import is_stray
from echo_bench.data.records.file import Place, Record, RecordFile

_END = bytes(tarfile.BLOCKSIZE)
# A header may be followed by an extension, such as a long name, of up to this size.
_LONGEST_HEADER = 1 << 16
KEY = "__key__"


class TarFile(RecordFile):
    description = "a tar file"
    suffix = "tar|tgz"

    def cut(self, content: bytes, first: Place) -> tuple[list[Record], int]:
        self.check_start(content, first)
        records: list[Record] = []
        last_starts = 0
        for member in self._members(content, first):
            if member is None:
                return records, len(content)
            folder, _, name = member.name.rpartition("/")
            if not member.isfile() or any(map(is_stray, member.name.removeprefix("./").split("/"))):
                continue
            self.check_size(member.size, "a file")
            stem, _, extension = name.partition(".")
            key = f"{folder}/{stem}".removeprefix("/")
            if not records or records[-1][KEY] != key:
                records.append({KEY: key})
                last_starts = member.offset
            start = member.offset_data
            records[-1][extension.lower()] = content[start : start + member.size]
        # More of the last record may follow.
        return records[:-1], last_starts

    def _members(self, content: bytes, first: Place) -> Iterator[tarfile.TarInfo | None]:
        """Those whose header is whole, and then None if the file ends here."""
        is_last, end = first.offset + len(content) == self.stored.size, 0
        try:
            with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
                for member in tar:
                    yield member
                    end = tar.offset
        except tarfile.TarError:
            pass  # tarfile cannot tell a part of a file from a damaged one.
        rest = content[end:]
        ended = rest.startswith(_END) and not rest.strip(b"\0")
        if ended and is_last:
            yield None
        elif not ended and (is_last or len(rest) > _LONGEST_HEADER):
            at = f"no file starts at byte {first.offset + end:,}"
            raise self.damaged(at if len(rest) >= len(_END) else "it is cut off")
