"""Finds and reads data sets that TFDS prepared. It needs no TensorFlow."""

import bisect
import fnmatch
import itertools
import os
import re
import resource
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from echo_bench.data.cache import digest
from echo_bench.data.intake import Intake
from echo_bench.data.listing import File, local_file, stamps
from echo_bench.data.mirror import copy_limit, copy_of, files_below, mirror
from echo_bench.data.records.file import RecordFile
from echo_bench.data.records.files import FORMATS, RecordFiles, RecordSet, format_of
from echo_bench.data.records.tf_examples import ArrayRecordFile, TfRecordFile
from echo_bench.data.split_names import SHARD, SPLITS
from echo_bench.data.tfds.prepare import Name, data_dir, import_tfds, not_prepared
from echo_bench.errors import InputError, unknown
from echo_bench.storage.bucket import BucketPath, Origin
from echo_bench.storage.files import Location, as_path, for_each

# `auto` reads ArrayRecord of up to this size by index, which shuffles best.
_MOST_BYTES_BY_INDEX = 5e9
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_DESCRIPTION = ("dataset_info.json", "features.json")
# A folder with more entries holds a user's files, and searching all of those would be slow.
_MOST_ENTRIES = 256


class Fetched(NamedTuple):
    """A prepared folder, whose `copy` has at least its description.

    Attributes:
        kind: The format of the shards to read, where there are several.
        in_place: The shards that stay in the bucket, by name.
    """

    source: Any
    copy: Path
    kind: type[RecordFile]
    in_place: Mapping[str, File]


class Records:
    """One split. It can be iterated, and as ArrayRecord also be indexed, from any thread.

    A record is a nested dict. Images and text are `bytes`, other scalars are Python numbers, and
    a sequence of dicts is a dict of arrays, of length 0 where it is empty.

    Attributes:
        in_blocks: The same records, for reading in bulk.
    """

    def __init__(self, builder: Any, split: str, fetched: Fetched) -> None:
        self.name = f"{builder.info.full_name} ({split})"
        self._builder, self._fetched, self._folder = builder, fetched, fetched.source
        self._parts = builder.info.splits[split].file_instructions
        names = (Path(part.filename).name for part in self._parts)
        self.shards = [
            fetched.in_place.get(x) or local_file(x, f"{fetched.copy}/{x}") for x in names
        ]
        for shard in self.shards:
            if not shard.size:
                raise _damaged(self._folder, f"{shard.name} is missing or empty")
        self.in_blocks = RecordFiles(list(map(fetched.kind, self.shards)))
        self._starts = [0, *itertools.accumulate(part.take for part in self._parts)]
        # ArrayRecord has a client for gs:// alone, and that one needs credentials.
        on_gcs = bool(fetched.in_place) and self._folder.scheme == "gs"
        self.is_remote = on_gcs and self._folder.client.has_credentials

    def reads_blocks(self, order: str) -> bool:
        """What the option `record_order` comes to for this split."""
        if order not in ("auto", "index", "blocks"):
            raise unknown("record_order", order, ("auto", "index", "blocks"))
        large = order == "auto" and self.in_blocks.size > _MOST_BYTES_BY_INDEX
        return order == "blocks" or large or self._fetched.kind is not ArrayRecordFile

    def name_of(self, index: int) -> str:
        """What messages call a record, as when it is read in blocks."""
        file = bisect.bisect_right(self._starts, index) - 1
        return f"record {index - self._starts[file]} of {self.shards[file]}"

    def stamp(self) -> str:
        return digest(stamps(self.shards))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for kind, _, stored in self.in_blocks.each():
            yield self._parser.parse_example(
                TfRecordFile.payload(stored) if kind is TfRecordFile else stored
            )

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not 0 <= index < len(self):
            raise IndexError(f"{self.name} has no record {index}")
        source, record = self._source, None
        try:
            record = source[index]
            return self._parser.parse_example(record)
        except Exception as error:  # ArrayRecord and protobuf share no error type.
            if record is None and self.is_remote:
                # It may be the network, so this is no record to skip as unreadable.
                raise OSError(f"Cannot read record {index} in {self._folder}: {error}") from error
            raise _damaged(self._folder, f"record {index} of {self.name}: {error}") from error

    @cached_property
    def _source(self) -> Any:
        """Shards that cannot be read in place by index are copied."""
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        if self._fetched.kind is not ArrayRecordFile:
            raise InputError(
                f"{self.name} is no ArrayRecord, so iterate it instead of indexing it."
            )
        home = self._folder if self.is_remote else self._fetched.copy
        if self._fetched.in_place and not self.is_remote:
            home = fetch_prepared(self._folder, whole=True).copy
        # In place, each shard has its own client, with several connections.
        _allow_open_files(len(self.shards) * (4 if self.is_remote else 1))
        parts = zip(self._parts, self.shards, strict=True)
        return ArrayRecordDataSource(
            [part.replace(filename=f"{home}/{x.name}") for part, x in parts]
        )

    @cached_property
    def _parser(self) -> Any:
        features = self._builder.info.features.get_serialized_info()
        return import_tfds().core.example_parser.ExampleParserNp(features)


@dataclass(frozen=True)
class Dataset:
    """A prepared data set.

    Attributes:
        name: Such as `coco/2017/1.1.0`.
        splits: Those that hold records, by TFDS's names.
        features: TFDS's `FeaturesDict`.
        supervised_keys: The names of the input and the label, where the builder gives them.
        fingerprint: A hash of the name, the features' names and the size of every shard.
    """

    name: str
    splits: Mapping[str, Records]
    features: Any
    supervised_keys: Any
    fingerprint: str

    def by_split(self, intake: Intake, wanted: Sequence[str] = tuple(SPLITS)) -> dict[str, Records]:
        """The records of those `wanted` splits that it has. The others are named in a note."""
        names = {
            name: x for name in self.splits if (x := intake.splits.named(name)) and not x.subject
        }
        found = {}
        for split in wanted:
            own = [name for name, x in names.items() if x.split == split and not x.doubtful]
            if own := sorted(
                own, key=lambda x: (not names[x].chosen, x != split, x not in SPLITS[split])
            ):
                found[split], intake.sources[split] = self.splits[own[0]], self.splits[own[0]].name
        if "train" not in found:
            raise InputError(
                f"The TFDS data set {self.name} has no train split, only "
                f"{', '.join(self.splits) or 'empty ones'}. Choose another, or delete its folder "
                "and prepare it with the training files in place."
            )
        intake.not_read(
            "Other splits", [k for k, x in self.splits.items() if x not in found.values()]
        )
        return found

    def record_set(self, used: Mapping[str, Records]) -> RecordSet:
        splits = {split: x.in_blocks for split, x in used.items()}
        return RecordSet(self.name, splits, self.fingerprint, {k: len(x) for k, x in used.items()})


def open_data(intake: Intake, path: str | None, default: str | None) -> Dataset | None:
    """The TFDS data set that `--data` names, which is `default` without it. Else it lists files."""
    if path is None and default:
        return open_dataset(f"tfds:{default}")
    if path and (_as_name(path) or prepared_folders(as_path(path))):
        return open_dataset(path, default)
    intake.open(path)
    return None


def open_dataset(path_or_name: str | os.PathLike[str], default: str | None = None) -> Dataset:
    """The data set in a folder, or the one called `name[/config][:version]` in `$TFDS_DATA_DIR`.

    Either may be in a bucket. Of several versions the newest is taken, and of several data sets
    in one folder the one called `default`.

    Raises:
        NotPrepared: TFDS knows the name, but the data is not there. Its `prepare` fetches it.
    """
    text = os.fspath(path_or_name)
    if name := _as_name(text):
        found = _named(as_path(str(data_dir())), name)
        if not found:
            raise not_prepared(name, could_be_path=not text.startswith("tfds:"))
    else:
        name = Name.parse(default) if default else None
        found = (name and _named(as_path(text), name)) or prepared_folders(as_path(text))
        if not found:
            raise InputError(
                f"{text} holds no data set prepared by TensorFlow Datasets. Give the folder with "
                "its dataset_info.json, or a name such as tfds:cifar10."
            )
    if len(parents := sorted({str(folder.parent) for folder in found})) > 1:
        raise InputError(
            f"{text} holds several data sets. Give --data one of: {', '.join(parents)}."
        )
    return _open(max(found, key=lambda folder: [int(n) for n in re.findall(r"\d+", folder.name)]))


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
    entries = [] if isinstance(folder, Path) else files_below(folder)
    names = os.listdir(folder) if isinstance(folder, Path) else [x.key for x in entries]  # noqa: PTH208
    kind = next((x for x in FORMATS if x in set(map(format_of, names))), FORMATS[0])
    if isinstance(folder, Path):
        return Fetched(folder, folder.absolute(), kind, {})
    shards = {
        x.key.removeprefix(folder.prefix): Origin(folder.root, x)
        for x in entries
        if kind.has_name(x.key)
    }
    size = sum(x.entry.size for x in shards.values())
    large = not whole and size > copy_limit(copy_of(folder), in_memory=True)
    copy = mirror(
        folder, entries, lambda x: not large if kind.has_name(x.key) else not SHARD.search(x.key)
    )
    files = {k: File(k, str(x), x.entry.size, x.entry.version, x, True) for k, x in shards.items()}
    return Fetched(folder, copy, kind, files if large else {})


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


def _as_name(text: str) -> Name | None:
    if text.startswith("tfds:"):
        if name := Name.parse(text.removeprefix("tfds:")):
            return name
        raise InputError(f"{text!r} is not a TFDS name. Write tfds:NAME[/CONFIG][:VERSION].")
    name = Name.parse(text)
    return name if name and not as_path(text).exists() else None


def _named(root: Location, name: Name) -> Sequence[Location]:
    found = prepared_folders(root / name.dataset / (name.config or ""))
    return [folder for folder in found if fnmatch.fnmatch(folder.name, name.version or "*")]


def _open(folder: Location) -> Dataset:
    fetched = fetch_prepared(folder)
    tfds = import_tfds()
    try:
        builder = tfds.builder_from_directory(fetched.copy)
    except Exception as error:
        raise _damaged(folder, f"its description cannot be read: {error}") from error
    info = builder.info
    formats = {x.file_suffix: x for x in info.available_file_formats()}
    if not (found := [x for suffix, x in formats.items() if fetched.kind.has_name(f".{suffix}")]):
        raise _damaged(folder, f"it has no shards as {' or '.join(map(str, formats))}")
    info.set_file_format(found[0], override=True, override_if_initialized=True)
    splits = {x: Records(builder, x, fetched) for x, s in info.splits.items() if s.num_examples}
    sizes = sorted(
        (name, list(s.shard_lengths), int(s.num_bytes)) for name, s in info.splits.items()
    )
    fingerprint = digest([(info.full_name, sorted(info.features.keys()), sizes)], 16)
    return Dataset(info.full_name, splits, info.features, info.supervised_keys, fingerprint)


def _damaged(folder: object, cause: str) -> InputError:
    cause = cause.strip().partition("\n")[0].rstrip(".")
    return InputError(
        f"The TFDS data set in {folder} is damaged: {cause}. Copy or prepare it again."
    )


def _allow_open_files(count: int) -> None:
    # Every shard stays open. ImageNet has 1,024, which is also many systems' soft limit.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1024 + 4 * count
    if 0 <= soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
        )
