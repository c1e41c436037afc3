"""Finds prepared TFDS folders, and copies as much of one in a bucket as reading it takes."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from echo_bench.data.cache import copy_limit
from echo_bench.data.mirror import copy_of, files_below, mirror
from echo_bench.data.origins import origin_of
from echo_bench.data.records.file import RecordFile, Stored
from echo_bench.data.records.finding import FORMATS, format_of
from echo_bench.storage.bucket import BucketPath
from echo_bench.storage.client import Entry
from echo_bench.storage.files import Location, for_each

_VERSION = re.compile(r"\d+\.\d+\.\d+")
_DESCRIPTION = ("dataset_info.json", "features.json")
# A folder with more entries holds a user's files, and searching all of those would be slow.
_MOST_ENTRIES = 256


@dataclass(frozen=True)
class Fetched:
    """A prepared folder, whose `copy` has at least its description.

    Attributes:
        kind: The format of the shards to read, where there are several.
        in_place: The shards that stay in the bucket, by name.
    """

    source: Location
    copy: Path
    kind: type[RecordFile]
    in_place: Mapping[str, Entry]

    def whole_copy(self) -> Path:
        return fetch_prepared(self.source, whole=True).copy if self.in_place else self.copy

    def shard(self, name: str) -> Stored:
        path = self.copy / name
        if entry := self.in_place.get(name):
            return Stored(str(self.source / name), entry.size, None, origin_of(path))
        return Stored(str(path), path.stat().st_size, path, origin_of(path))


def prepared_folders(root: Location) -> list[Location]:
    """The prepared folders at `root` or below. TFDS lays them out as name/config/version."""
    if _is_prepared(root):
        return [root]
    level, versions = [root], []
    for _ in range(3):
        level = [folder for below in for_each(_subfolders, level) for folder in below]
        # Requiring a version's name also leaves out the folder of an interrupted preparation.
        versions += [folder for folder in level if _VERSION.fullmatch(folder.name)]
    return list(itertools.compress(versions, for_each(_is_prepared, versions)))


def fetch_prepared(folder: Location, *, whole: bool = False) -> Fetched:
    """Copies the description, and the shards unless they are better read where they are."""
    if isinstance(folder, Path):
        return Fetched(folder, folder, _kind(path.name for path in folder.iterdir()), {})
    entries = files_below(folder)
    kind = _kind(entry.key for entry in entries)
    shards = {entry for entry in entries if kind.has_name(entry.key)}
    size = sum(entry.size for entry in shards)
    large = not whole and size > copy_limit(copy_of(folder), in_memory=True)
    staying = shards if large else set()

    def wanted(entry: Entry) -> bool:
        return not large if entry in shards else not re.search(r"-\d+-of-\d+$", entry.key)

    in_place = {entry.key.removeprefix(folder.prefix): entry for entry in staying}
    return Fetched(folder, mirror(folder, entries, wanted), kind, in_place)


def _kind(names: Iterable[str]) -> type[RecordFile]:
    present = set(map(format_of, names))
    return next((kind for kind in FORMATS if kind in present), FORMATS[0])


def _is_prepared(folder: Location) -> bool:
    is_file = os.path.isfile if isinstance(folder, Path) else BucketPath.is_file
    return all(is_file(folder / name) for name in _DESCRIPTION)  # type: ignore[arg-type]


def _subfolders(folder: Location) -> list[Location]:
    children: list[tuple[Location, bool]] = []
    if isinstance(folder, BucketPath):
        children += folder.children(limit=_MOST_ENTRIES + 1)
    else:
        with suppress(OSError):  # It is a file, missing or closed to us.
            paths = itertools.islice(folder.iterdir(), _MOST_ENTRIES + 1)
            children += ((path, path.is_dir()) for path in paths)
    return [] if len(children) > _MOST_ENTRIES else [x for x, is_folder in children if is_folder]
