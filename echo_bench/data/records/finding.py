"""Finds the record files that `--data` names, and the split of each."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from echo_bench.data.cache import digest
from echo_bench.data.listing import is_stray, walk
from echo_bench.data.mirror import copy_of
from echo_bench.data.origins import Origin, note_origin, origin_of
from echo_bench.data.records.array_record import ArrayRecordFile
from echo_bench.data.records.file import Record, RecordFile, Stored
from echo_bench.data.records.files import RecordFiles
from echo_bench.data.records.parquet import ParquetFile
from echo_bench.data.records.tar import TarFile
from echo_bench.data.records.tfrecord import TfRecordFile
from echo_bench.data.split_names import IGNORE_NAMES, SKIP, named, option_for, splits_of
from echo_bench.data.summary import listed, not_read
from echo_bench.errors import InputError, unknown
from echo_bench.storage.bucket import BucketPath
from echo_bench.storage.files import is_url

# A new format is a `RecordFile`, listed here.
FORMATS: tuple[type[RecordFile], ...] = (ArrayRecordFile, TfRecordFile, ParquetFile, TarFile)
DESCRIPTION = "TFRecord, ArrayRecord, Parquet or WebDataset files"
CLASS_FILE = "classes.txt"
# `auto` reads ArrayRecord of up to this size by index, which shuffles best.
_MOST_BYTES_BY_INDEX = 5e9
_ABOUT_THE_DATA = re.compile(r"(\.(md|json|ya?ml|py|idx|index|crc)|classes\.txt|licen[cs]e)$")
# Beside more files than this, or more than a tenth of the bytes, an archive is not the data.
_MOST_OTHER_FILES = 1000


@dataclass(frozen=True)
class RecordSet:
    """`splits` has `train`, and may have `validation` and `test`.

    Attributes:
        counts: The records of each split, where they are stated.
        class_file: A file that names a class on each line.
    """

    name: str
    splits: Mapping[str, RecordFiles]
    fingerprint: str
    sources: Mapping[str, str]
    notes: Sequence[str] = ()
    counts: Mapping[str, int] | None = None
    class_file: Stored | None = None


def reads_blocks(order: str, size: int) -> bool:
    """Whether to read so many bytes in blocks, where they could also be read by index."""
    if order not in ("auto", "index", "blocks"):
        raise unknown("record_order", order, ("auto", "index", "blocks"))
    return order == "blocks" or (order == "auto" and size > _MOST_BYTES_BY_INDEX)


def format_of(name: str) -> type[RecordFile] | None:
    return next((kind for kind in FORMATS if kind.has_name(name)), None)


def are_records(sizes: Iterable[tuple[str, int]]) -> bool:
    """Whether files of these names and sizes are record files, and not much else."""
    records, others = 0, []
    for name, size in sizes:
        if format_of(name):
            records += size + 1
        elif not _ABOUT_THE_DATA.search(name.lower()):
            others.append(size)
            if len(others) > _MOST_OTHER_FILES:
                return False
    return records > 9 * sum(others)


def find_records(path: str) -> RecordSet | None:
    """The record files at a local path or a URL, if they are what is there."""
    files: dict[str, Stored] = {}

    def noted() -> Iterator[tuple[str, int]]:
        for name, stored in _remote(path) if is_url(path) else _local(Path(path).expanduser()):
            files[name] = stored
            yield name, stored.size

    if not are_records(noted()):
        return None
    kinds = {name: kind for name in sorted(files) if (kind := format_of(name))}
    if len(descriptions := sorted({kind.description for kind in kinds.values()})) > 1:
        raise InputError(f"{path} holds {' and '.join(descriptions)}. Keep one format in a folder.")
    names = _by_split(list(kinds), path)
    skipped = names.pop(SKIP, [])
    splits = {split: RecordFiles([kinds[x](files[x]) for x in names[split]]) for split in names}
    used = (x for split in sorted(names.keys() - {"test"}) for x in names[split])
    return RecordSet(
        path,
        splits,
        digest(((name, files[name].size) for name in used), 16),
        {split: listed(names[split], 1) for split in names},
        not_read("Files that are skipped", skipped),
        class_file=files.get(CLASS_FILE),
    )


def field_among(record: Record, usual: Sequence[str], what: str, where: str, remedy: str) -> str:
    """The first of the `usual` names that a record has, in any case."""
    names = {name.lower(): name for name in record}
    for name in usual:
        if name in record or name.lower() in names:
            return name if name in record else names[name.lower()]
    raise InputError(
        f"The records of {where} have no {what}: they have {', '.join(sorted(record)) or 'nothing'}"
        f", and none of {', '.join(usual)}. {remedy}"
    )


def _local(place: Path) -> Iterator[tuple[str, Stored]]:
    found = (
        ((name, Path(x)) for name, x in walk(place)) if place.is_dir() else [(place.name, place)]
    )
    for name, path in found:
        if path.is_file():
            yield name, Stored(str(path), path.stat().st_size, path, origin_of(path))
        elif format_of(name):
            raise InputError(f"There is no file at {path}, or it is a broken link. Check the path.")


def _remote(url: str) -> Iterator[tuple[str, Stored]]:
    """Lazy, so that a million images are not listed to find that they are no record files."""
    place = BucketPath.parse(url)
    root = BucketPath(place.scheme, place.bucket)
    single = place.entry() if format_of(place.name) else None
    for entry in [single] if single else place.entries():
        name = place.name if single else entry.key.removeprefix(place.prefix)
        if not entry.key.endswith("/") and not any(map(is_stray, name.split("/"))):
            note_origin(copy_of(root / entry.key), root, entry)
            yield name, Stored(str(root / entry.key), entry.size, None, Origin(root, entry))


def _by_split(names: list[str], path: str) -> dict[str, list[str]]:
    if len(names) == 1:
        return {"train": names}
    parts = {}
    for name in names:
        *folders, file = name.split("/")
        parts[name] = (*folders, re.sub(r"\.[a-z_]+", "", file, flags=re.I) or file)
    found, splits = splits_of(parts.values()), dict[str, list[str]]()
    for name, each in ((name, found.get(parts[name])) for name in names):
        if each and each.doubtful:
            word = next(x for x in parts[name] if named(x))
            raise InputError(
                f"Cannot tell by its name which split {name} in {path} is in. Say so, as in "
                f"{option_for(word, each.split)}, or add --set splits={IGNORE_NAMES} to train "
                "on all files."
            )
        splits.setdefault(each.split if each else "train", []).append(name)
    if "train" not in splits:
        raise InputError(
            f"{path} holds no records to train on, as all files are named for other splits. To "
            f"train on them, add --set splits={IGNORE_NAMES}."
        )
    # A Hugging Face repository has a folder for each version of its data.
    homes = {_above_split(parts[name]) for name in splits["train"]} - {None}
    if len(homes) > 1:
        shown = listed(sorted(map(str, homes)), 10)
        raise InputError(f"{path} holds several data sets. Give --data one of: {shown}.")
    return splits


def _above_split(parts: tuple[str, ...]) -> str | None:
    depths = [n for n, part in enumerate(parts) if (each := named(part)) and each.sign]
    return "/".join(parts[: depths[0]]) + "/" if depths else None
