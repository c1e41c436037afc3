"""Finds prepared TFDS folders in a bucket, and copies as much of one as reading it takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from echo_bench.data.cache import copy_limit
from echo_bench.data.mirror import files_below, mirror
from echo_bench.storage.bucket import BucketPath
from echo_bench.storage.client import Entry
from echo_bench.storage.files import in_parallel

VERSION = re.compile(r"\d+\.\d+\.\d+")
DESCRIPTION = ("dataset_info.json", "features.json")
# A folder with more entries holds a user's files, and searching all of those would be slow.
MOST_ENTRIES = 256


@dataclass(frozen=True)
class Fetched:
    """A prepared folder, whose `copy` has at least its description.

    Attributes:
        in_place: The shards that stay in the bucket, by name.
    """

    source: BucketPath
    copy: Path
    in_place: Mapping[str, Entry]


def prepared_in_bucket(root: BucketPath) -> list[BucketPath]:
    """The prepared folders at `root` or up to three levels below, a level's requests at once."""
    if _is_prepared(root):
        return [root]
    level, versions = [root], []
    for _ in range(3):
        level = [folder for below in in_parallel(_subfolders, level) for folder in below]
        versions += [folder for folder in level if VERSION.fullmatch(folder.name)]
    verdicts = in_parallel(_is_prepared, versions)
    return [folder for folder, prepared in zip(versions, verdicts, strict=True) if prepared]


def fetch_prepared(folder: BucketPath) -> Fetched:
    """Copies the description, and the shards unless ArrayRecord is to read them where they are."""
    entries = files_below(folder)
    shards = {entry for entry in entries if ".array_record" in entry.key.rpartition("/")[2]}
    large = sum(entry.size for entry in shards) > copy_limit()
    # ArrayRecord has a client for gs:// alone, and that one needs credentials.
    staying = shards if large and folder.scheme == "gs" and folder.client.has_credentials else set()
    copy = mirror(folder, entries, lambda x: x not in staying and not _in_other_format(x))
    return Fetched(folder, copy, {x.key.removeprefix(folder.prefix): x for x in staying})


def _in_other_format(entry: Entry) -> bool:
    return bool(re.search(r"\.(tfrecord|riegeli|parquet)-\d+-of-\d+", entry.key))


def _is_prepared(folder: BucketPath) -> bool:
    return all((folder / name).is_file() for name in DESCRIPTION)


def _subfolders(folder: BucketPath) -> list[BucketPath]:
    children = list(folder.children(limit=MOST_ENTRIES + 1))
    return [] if len(children) > MOST_ENTRIES else [x for x, is_folder in children if is_folder]
