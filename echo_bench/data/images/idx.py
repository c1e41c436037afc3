"""Reads IDX files, the format of MNIST and its successors, gzipped or not."""

import gzip
import math
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.formats import ImageFormat
from echo_bench.data.images.arrays import ImageArrays, check_array_size, from_arrays
from echo_bench.data.images.stored import Decoded, ImageSet
from echo_bench.data.mirror import mirror
from echo_bench.data.origins import Origin, origin_of
from echo_bench.data.split_names import Named, named, one_for_each_split, split_in
from echo_bench.data.splits import Gathered, InBlocks, Split
from echo_bench.data.summary import not_read
from echo_bench.errors import InputError
from echo_bench.storage.bucket import BucketPath

_FILE = re.compile(
    r"(?P<stem>[^.]+)[-_](?P<kind>images|labels)[-_.]idx\d[-_.]\w+(\.gz)?",
    re.IGNORECASE,
)
_LARGEST_BLOCK = 256
_LEAST_BLOCKS = 200
_CHANCE_MARGIN = 0.05
# Rows this close are fetched in one request, with the held-out ones between them.
_MOST_SKIPPED_ROWS = 16
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


@dataclass(frozen=True)
class _TrainingImages(ImageArrays):
    """They are read in blocks, and can stream where a remote `file` holds these very bytes."""

    file: Path

    def for_training(self, source: Decoded, local: Any) -> tuple[Any, Split | None]:
        if not isinstance(local, dict):
            return local, None
        blocks, origin = InBlocks(local, block_size(local["label"])), origin_of(self.file)
        with self.file.open("rb") as file:
            magic = file.read(4)
        grey_bytes = magic in (b"\0\0\x08\x02", b"\0\0\x08\x03")
        unscaled = self.images.shape[1:] == source.square.shape
        if grey_bytes and unscaled and origin and origin.reads_parts():
            return blocks, _RemoteRows(origin, 4 + 4 * magic[3], source.indices, blocks)
        return blocks, None


class _RemoteRows(Gathered):
    """The images of `local`, which are these `rows` of a remote file. Labels come from the copy."""

    def __init__(self, origin: Origin, header: int, rows: np.ndarray, local: InBlocks) -> None:
        self.size, self.block = len(rows), local.block
        self._origin, self._header, self._rows = origin, header, rows
        self._labels, self._shape = local["label"], local["image"].shape[1:]

    def take(self, rows: np.ndarray) -> Batch:
        wanted, size = self._rows[rows], math.prod(self._shape)
        gaps = np.diff(wanted)
        parts = []
        for run in np.split(wanted, np.flatnonzero((gaps < 0) | (gaps > _MOST_SKIPPED_ROWS)) + 1):
            start, stop = (self._header + int(row) * size for row in (run[0], run[-1] + 1))
            fetched = np.frombuffer(self._origin.read(start, stop), np.uint8)
            parts.append(fetched.reshape(-1, *self._shape)[run - run[0]])
        return {"image": np.concatenate(parts), "label": self._labels[rows]}


def is_idx(name: str) -> bool:
    """Whether it is a name such as train-images-idx3-ubyte.gz."""
    match = _FILE.fullmatch(name)
    return bool(match and split_in(match["stem"]))


def read_idx_splits(path: Path) -> ImageSet:
    """The data set in a folder, or the one that the file `path` is part of."""
    folder = path if path.is_dir() else path.parent
    stems: dict[str, dict[str, Path]] = {}
    # Where a file is there both packed and unpacked, the unpacked one sorts first.
    for file in sorted(folder.iterdir()):
        if (match := _FILE.fullmatch(file.name)) and file.is_file():
            stems.setdefault(match["stem"], {}).setdefault(match["kind"].lower(), file)
    sets: dict[tuple[str, ...], dict[str, Named]] = {}
    for stem in stems:
        if each := named(stem):
            sets.setdefault(each.subject, {})[stem] = each
    if path != folder and (match := _FILE.fullmatch(path.name)):
        sets = {name: each for name, each in sets.items() if match["stem"] in each}
    if len(sets) > 1:
        prefixes = ", ".join("-".join([*name, "*"]) for name in sets)
        raise InputError(
            f"{folder} holds several IDX data sets ({prefixes}). "
            "Give --data one file of the set that you want."
        )
    (names,) = sets.values()
    used = one_for_each_split(names, folder)
    splits = {split: stems[stem] for split, stem in used.items()}
    for files in splits.values():
        if len(files) == 1:
            ((kind, file),) = files.items()
            swaps = {"images": "labels", "idx3": "idx1"}
            partner = file.name.lower()
            for old, new in swaps.items():
                partner = partner.replace(*((old, new) if kind == "images" else (new, old)))
            raise InputError(f"{folder / partner} is missing. Put it beside {file.name}.")
    pairs = {name: (read_idx(f["images"]), read_idx(f["labels"])) for name, f in splits.items()}
    found = from_arrays(pairs, folder)
    train = _TrainingImages(**vars(found.splits["train"]), file=splits["train"]["images"])
    unused = [x.name for stem in stems if stem not in used.values() for x in stems[stem].values()]
    return replace(
        found,
        splits={**found.splits, "train": train},
        notes=(*found.notes, *not_read("Other IDX files", unused)),
        sources={split: files["images"].name for split, files in splits.items()},
    )


def block_size(labels: np.ndarray) -> int:
    """How many neighbours of a file are read together, here and in one request to a server.

    Where neighbours share a label more often than chance has it, the file is sorted, and blocks
    would make batches of one class.
    """
    chance = np.square(np.bincount(labels) / len(labels)).sum()
    mixed = len(labels) > 1 and np.mean(labels[1:] == labels[:-1]) < chance + _CHANCE_MARGIN
    return int(np.clip(len(labels) // _LEAST_BLOCKS, 1, _LARGEST_BLOCK)) if mixed else 1


def read_idx(path: Path) -> np.ndarray:
    """One file's array."""
    try:
        with path.open("rb") as file:
            # Browsers unpack a download and keep its name, so the name says nothing.
            packed = file.peek(2).startswith(b"\x1f\x8b")
            return _parse(gzip.GzipFile(fileobj=file) if packed else file, path)
    except EOFError as error:
        raise InputError(f"{path} is cut off. Download or copy it again.") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Download or copy it again.") from error


def _parse(file: IO[bytes] | gzip.GzipFile, path: Path) -> np.ndarray:
    def take(count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise EOFError
        return data

    magic = take(4)
    if magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 1 <= magic[3] <= 4:
        raise InputError(
            f"{path} is not an IDX file: it starts with {magic + file.read(12)!r}. "
            "Download it again."
        )
    dtype = np.dtype(_TYPES[magic[2]])
    shape = np.frombuffer(take(4 * magic[3]), ">u4").tolist()
    size = math.prod(shape) * dtype.itemsize
    check_array_size(size, path)
    values = np.frombuffer(take(size), dtype).reshape(shape)
    # Reading to the end also makes gzip verify its checksum.
    if file.read(1):
        raise InputError(f"{path} is longer than its header says. Download or copy it again.")
    return values.astype(dtype.newbyteorder("="), copy=False)


def _fetch_rest(copy: Path, home: BucketPath) -> None:
    """One file stands for the whole set."""
    for other, is_folder in home.children() if copy.is_file() else ():
        if not is_folder and is_idx(other.name) and (entry := other.entry()):
            mirror(other, [entry])


FORMAT = ImageFormat("IDX files", is_idx, read_idx_splits, fetch_rest=_fetch_rest)
