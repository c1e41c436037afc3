"""Keeps decoded examples on the local disk, so that a validation split is decoded only once."""

import pickle
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from echo_bench.data.batch import Batch
from echo_bench.data.cache import cache_folder
from echo_bench.data.splits import Indexed, Split

# The share of the disk's free room that the examples may take.
_DISK_SHARE = 0.5


class ReadOnce:
    """One of `parts` shares of a split. Its file has no name, and goes with the process."""

    def __init__(self, split: Split, part: int, parts: int, workers: int) -> None:
        self._split, self._share, self._workers = split, (part, parts), workers
        self._worth_keeping = not (isinstance(split, Indexed) and split.gathers)
        self._file: IO[bytes] | None = None
        self._count = 0

    def chunks(self, size: int) -> Iterator[Batch]:
        if self._file:
            self._file.seek(0)
            return (pickle.load(self._file) for _ in range(self._count))
        chunks = self._split.one_part(*self._share, size, self._workers)
        return self._keeping(chunks) if self._worth_keeping else chunks

    def _keeping(self, chunks: Iterator[Batch]) -> Iterator[Batch]:
        """Without room for all, the split is read again each time."""
        file, room, count = None, 0.0, 0
        with suppress(OSError):
            room = _DISK_SHARE * shutil.disk_usage(cache_folder()).free
            file = tempfile.TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115
        try:
            for chunk in chunks:
                content = pickle.dumps(chunk, 5) if self._worth_keeping else b""
                room, count, written = room - len(content), count + 1, -1
                with suppress(OSError):
                    written = file.write(content) if file and room >= 0 else -1
                self._worth_keeping &= written == len(content)
                yield chunk
            if self._worth_keeping:
                self._file, self._count, file = file, count, None
        finally:
            if file:
                file.close()
