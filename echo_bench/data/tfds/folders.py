"""Finds prepared TFDS folders, and copies as much of one in a bucket as reading it takes."""

import itertools
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from echo_bench.data.cache import copy_limit
from echo_bench.data.mirror import files_below, mirror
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
        in_place: The shards that stay in the bucket, by name.
    """

    source: Location
    copy: Path
    in_place: Mapping[str, Entry]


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


def fetch_prepared(folder: Location) -> Fetched:
    """Copies the description, and the shards unless ArrayRecord is to read them where they are."""
    if isinstance(folder, Path):
        return Fetched(folder, folder, {})
    entries = files_below(folder)
    shards = {entry for entry in entries if ".array_record" in entry.key.rpartition("/")[2]}
    large = sum(entry.size for entry in shards) > copy_limit()
    # ArrayRecord has a client for gs:// alone, and that one needs credentials.
    staying = shards if large and folder.scheme == "gs" and folder.client.has_credentials else set()
    copy = mirror(folder, entries, lambda x: x not in staying and not _in_other_format(x))
    return Fetched(folder, copy, {x.key.removeprefix(folder.prefix): x for x in staying})


def _in_other_format(entry: Entry) -> bool:
    return bool(re.search(r"\.(tfrecord|riegeli|parquet)-\d+-of-\d+", entry.key))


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
