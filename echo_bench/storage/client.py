"""What echo-bench needs of an object store."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Protocol

from echo_bench.errors import InputError

CONNECTIONS = 32

_ERRORS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}


@dataclass(frozen=True)
class Entry:
    """An object, or with a key that ends in a slash, a folder.

    Attributes:
        version: Text that changes when the content does.
        gzipped: It is stored with `Content-Encoding: gzip`. Its size and parts are those of the
            packed bytes.
    """

    key: str
    size: int = 0
    version: str = ""
    gzipped: bool = False


class Client(Protocol):
    """One bucket, for any thread. A method retries what may pass, and then raises OSError."""

    has_credentials: bool

    def check(self, prefix: str) -> None:
        """Fails, without long retries, unless `prefix` can be listed."""

    def list(self, prefix: str, *, deep: bool = True, limit: int | None = None) -> Iterator[Entry]:
        """What starts with `prefix`, fetched lazily. The caller wants `limit` entries at most.

        Without `deep`, a folder stands for all that it holds.
        """

    def stat(self, key: str) -> Entry: ...

    def read(self, key: str) -> bytes: ...

    def read_part(self, entry: Entry, start: int, stop: int) -> bytes:
        """Bytes of that very version."""

    def write(self, key: str, file: IO[bytes], size: int, *, exclusive: bool) -> None:
        """The object appears whole or not at all. The server decides whether it is the first."""

    def delete(self, key: str) -> None: ...


def patience() -> float:
    """The seconds of silence after which a server has stalled, and is asked again."""
    text = os.environ.get("ECHO_BENCH_TIMEOUT") or 10
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"ECHO_BENCH_TIMEOUT is {text!r}. Set it to a number of seconds above 0.")


def failure(url: str, status: int | None, cause: object, *, exclusive: bool = False) -> OSError:
    """The subclass of OSError that a file system raises where a server answers with `status`."""
    if status == 412:
        if exclusive:
            return FileExistsError(errno.EEXIST, "File exists", url)
        return OSError(errno.ESTALE, "The file was replaced while it was read", url)
    said = " ".join(str(cause).split()).rstrip(".") or f"The server answered {status}"
    return OSError(_ERRORS.get(status or 0, errno.EIO), said, url)
