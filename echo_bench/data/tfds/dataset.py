"""Finds and reads data sets that TFDS prepared. It needs no TensorFlow."""

import bisect
import fnmatch
import itertools
import os
import re
import resource
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from etils import epath

from echo_bench.data.cache import digest
from echo_bench.data.records.array_record import ArrayRecordFile
from echo_bench.data.records.files import RecordFiles
from echo_bench.data.records.finding import RecordSet, reads_blocks
from echo_bench.data.split_names import SPLIT_NAMES, clearest, named
from echo_bench.data.summary import not_read
from echo_bench.data.tfds.folders import Fetched, fetch_prepared, prepared_folders
from echo_bench.data.tfds.prepare import Name, data_dir, import_tfds, not_prepared
from echo_bench.errors import InputError
from echo_bench.storage.bucket import BucketPath
from echo_bench.storage.files import Location, as_path, is_url


class Records:
    """One split. As ArrayRecord, it can be read a record at a time, from any thread.

    A record is a nested dict. Images and text are `bytes`, other scalars are Python numbers, and
    a sequence of dicts is a dict of arrays, of length 0 where it is empty.

    Attributes:
        in_blocks: The same records, for reading in bulk.
    """

    def __init__(self, builder: Any, split: str, fetched: Fetched) -> None:
        self.name = f"{builder.info.full_name} ({split})"
        self._builder, self._fetched, self._folder = builder, fetched, fetched.source
        self._parts = builder.info.splits[split].file_instructions
        shards = [fetched.shard(Path(part.filename).name) for part in self._parts]
        self.in_blocks = RecordFiles(list(map(fetched.kind, shards)))
        self._starts = [0, *itertools.accumulate(part.take for part in self._parts)]
        # ArrayRecord has a client for gs:// alone, and that one needs credentials.
        folder = fetched.source
        on_gcs = isinstance(folder, BucketPath) and folder.scheme == "gs"
        self.is_remote = bool(fetched.in_place) and on_gcs and folder.client.has_credentials  # type: ignore[union-attr]
        self._in_place = fetched.in_place if self.is_remote else {}

    def reads_blocks(self, order: str) -> bool:
        """What the option `record_order` comes to for this split."""
        return reads_blocks(order, self.in_blocks.size) or self._fetched.kind is not ArrayRecordFile

    @cached_property
    def files(self) -> list[epath.Path]:
        """Where records are read by index. Shards that cannot be read in place are copied."""
        if self._fetched.kind is not ArrayRecordFile:
            raise InputError(
                f"{self.name} is stored as {self._fetched.kind.description}, which cannot be read "
                "by index. Use a built-in reader such as `load_images`."
            )
        home = self._folder if self.is_remote else self._fetched.whole_copy()
        return [epath.Path(f"{home}/{Path(part.filename).name}") for part in self._parts]

    @cached_property
    def _source(self) -> Any:
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        # In place, each shard has its own client, with several connections.
        _allow_open_files(len(self.files) * (4 if self.is_remote else 1))
        parts = zip(self._parts, self.files, strict=True)
        return ArrayRecordDataSource([part.replace(filename=str(file)) for part, file in parts])

    @cached_property
    def _parser(self) -> Any:
        features = self._builder.info.features.get_serialized_info()
        return import_tfds().core.example_parser.ExampleParserNp(features)

    def name_of(self, index: int) -> str:
        """What messages call a record, as when it is read in blocks."""
        file = bisect.bisect_right(self._starts, index) - 1
        return f"record {index - self._starts[file]} of {self.in_blocks.files[file].stored.name}"

    def stamp(self) -> str:
        """Text that changes when any shard does."""
        if self._in_place:
            return digest((str(file), self._in_place[file.name].version) for file in self.files)
        statuses = ((str(file), file.stat()) for file in self.files)
        return digest((name, status.length, status.mtime) for name, status in statuses)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not 0 <= index < len(self):
            raise IndexError(f"{self.name} has no record {index}")
        source, record = self._source, None
        try:
            record = source[index]
            return self._parser.parse_example(record)
        except Exception as error:  # ArrayRecord and protobuf share no error type.
            if record is None and self._in_place:
                # It may be the network, so this is no record to skip as unreadable.
                raise OSError(f"Cannot read record {index} in {self._folder}: {error}") from error
            raise _damaged(self._folder, f"record {index} of {self.name}: {error}") from error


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

    def by_split(self) -> dict[str, Records]:
        """The records of `train`, and of `validation` and `test` where there are such splits."""
        names = {name: x for name in self.splits if (x := named(name)) and x.sign}
        splits = {x: self.splits[found[0]] for x in SPLIT_NAMES if (found := clearest(names, x))}
        if "train" not in splits:
            raise InputError(
                f"The TFDS data set {self.name} has no train split, only "
                f"{', '.join(self.splits) or 'empty ones'}. Choose another, or delete its folder "
                "and prepare it with the training files in place."
            )
        return splits

    def record_set(self, used: Mapping[str, Records]) -> RecordSet:
        """These of its splits, with a note on the others."""
        others = [x for x in self.splits if self.splits[x] not in used.values()]
        return RecordSet(
            self.name,
            {split: x.in_blocks for split, x in used.items()},
            self.fingerprint,
            {split: x.name for split, x in used.items()},
            not_read("Other splits", others),
            {split: len(x) for split, x in used.items()},
        )


def find_data(path: str | None, default: str | None, files: str) -> Dataset | Path:
    """What `--data` names: a TFDS data set, which is `default` without a `path`, or local files.

    `files` tells a user who gives neither which files would do.
    """
    if path is None and default:
        return open_dataset(f"tfds:{default}")
    if not path:
        raise InputError(f"This workload needs --data: {files}, or a TFDS folder or name.")
    if is_tfds(path):
        return open_dataset(path, default)
    if not (place := Path(path).expanduser()).exists():
        raise InputError(f"There is no file or folder at {path}. Check the path.")
    return place


def is_tfds(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is for `open_dataset`. It does not import TFDS.

    That is a folder that holds a prepared data set, a URL, `tfds:NAME`, or a bare name where no
    file has that name.
    """
    text = os.fspath(path)
    return is_url(text) or is_prepared(text)


def is_prepared(path: str) -> bool:
    """Whether `path` is a TFDS name, or a folder or URL that holds a prepared data set."""
    return _as_name(path) is not None or bool(prepared_folders(as_path(path)))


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
    try:
        splits = {x: Records(builder, x, fetched) for x, s in info.splits.items() if s.num_examples}
    except FileNotFoundError as error:
        raise _damaged(folder, f"{Path(error.filename).name} is missing") from error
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
