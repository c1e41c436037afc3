"""Reads IDX files, the format of MNIST and its successors, gzipped or not."""

import gzip
import math
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from echo_bench.data.images.labelled import Labelled, check_array_size, from_arrays, split_called
from echo_bench.errors import InputError

_FILE = re.compile(
    r"(?P<prefix>[^.]*?)(?P<split>[a-z0-9]+)[-_](?P<kind>images|labels)[-_.]idx\d[-_.]\w+(\.gz)?",
    re.IGNORECASE,
)
_LARGEST_BLOCK = 256
_LEAST_BLOCKS = 200
_CHANCE_MARGIN = 0.05
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(path: Path) -> bool:
    """Whether `path` is a file with a name such as train-images-idx3-ubyte.gz."""
    return is_idx_name(path.name) and path.is_file()


def is_idx_name(name: str) -> bool:
    match = _FILE.fullmatch(name)
    return bool(match and split_called(match["split"]))


def read_idx_splits(path: Path) -> Labelled:
    """The data set in a folder, or the one that the file `path` is part of."""
    folder = path if path.is_dir() else path.parent
    sets: dict[str, dict[str, dict[str, Path]]] = {}
    # Where a file is there both packed and unpacked, the unpacked one sorts first.
    for file in sorted(folder.iterdir()):
        if is_idx(file) and (match := _FILE.fullmatch(file.name)):
            split = sets.setdefault(match["prefix"], {}).setdefault(
                split_called(match["split"]) or "", {}
            )
            split.setdefault(match["kind"].lower(), file)
    if path != folder and (match := _FILE.fullmatch(path.name)):
        sets = {match["prefix"]: sets[match["prefix"]]}
    if len(sets) > 1:
        raise InputError(
            f"{folder} holds several IDX data sets ({', '.join(f'{name}*' for name in sets)}). "
            "Give --data one file of the set that you want."
        )
    (splits,) = sets.values()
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
    train = replace(found.splits["train"], file=splits["train"]["images"])  # type: ignore[type-var]
    return replace(found, splits={**found.splits, "train": train})


def holds_as_is(path: Path, images: np.ndarray) -> bool:
    """Whether an IDX file is these grey images' bytes after a header."""
    with path.open("rb") as file:
        plain = file.read(4) in (b"\0\0\x08\x02", b"\0\0\x08\x03")
    return plain and images.shape[-1] == 1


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
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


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
