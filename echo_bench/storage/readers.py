"""Files to read and seek in, for libraries that want a file where we have none."""

import bisect
import errno
import io
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any


class _Seekable(io.RawIOBase):
    def __init__(self, size: int) -> None:
        self.size, self._position = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:  # zipfile tells a file that is too short by this.
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position


class InParts(_Seekable):
    """Each read is one call of `read_part(start, stop)`."""

    def __init__(self, size: int, read_part: Callable[[int, int], bytes]) -> None:
        super().__init__(size)
        self._read_part = read_part

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self.size if size < 0 else min(start + size, self.size)
        content = self._read_part(start, stop) if start < stop else b""
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


class Joined(_Seekable):
    """Pieces of memory, one after another."""

    def __init__(self, pieces: Sequence[bytes | memoryview]) -> None:
        self._pieces = pieces
        self._ends = list(itertools.accumulate(map(len, pieces), initial=0))
        super().__init__(self._ends[-1])

    def readinto(self, buffer: Any) -> int:
        import numpy as np  # Not at the top, so that the command line starts quickly.

        if self._position >= self.size:
            return 0
        number = bisect.bisect_right(self._ends, self._position) - 1
        piece = np.frombuffer(self._pieces[number], np.uint8)
        content = piece[self._position - self._ends[number] :][: len(buffer)]
        # NumPy copies without the interpreter's lock, which the training loop needs.
        np.frombuffer(buffer, np.uint8)[: len(content)] = content
        self._position += len(content)
        return len(content)
