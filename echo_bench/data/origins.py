"""Remembers where each copied file came from, so that timed runs can read it there."""

import os
from dataclasses import dataclass
from pathlib import Path

from echo_bench.storage.bucket import BucketPath
from echo_bench.storage.client import Entry


@dataclass(frozen=True)
class Origin:
    """One version of a remote file."""

    root: BucketPath
    entry: Entry

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        stop = self.entry.size if stop is None else stop
        return self.root.client.read_part(self.entry, start, stop) if start < stop else b""

    def reads_parts(self) -> bool:
        """Buckets do, and most web servers."""
        asks = getattr(self.root.client, "reads_parts", None)
        return asks is None or asks(self.entry)


_origins: dict[str, Origin] = {}


def note_origin(copy: Path, root: BucketPath, entry: Entry) -> None:
    if not entry.gzipped:
        _origins[str(copy)] = Origin(root, entry)


def origin_of(copy: str | os.PathLike[str]) -> Origin | None:
    return _origins.get(os.path.normpath(copy))


def fetch(copy: str | os.PathLike[str]) -> bytes:
    """A file's content, from where it was copied if it was."""
    origin = origin_of(copy)
    return origin.read() if origin else Path(copy).read_bytes()


def remote_bytes(url: str) -> int:
    """The size of the files that `--data` stands for. One file may stand for its folder."""
    place = BucketPath.parse(url)
    known = [x.entry for x in set(_origins.values()) if x.root.bucket == place.bucket]
    prefix = place.parent.prefix if any(x.key == place.key for x in known) else place.prefix
    return sum(entry.size for entry in known if entry.key.startswith(prefix))
