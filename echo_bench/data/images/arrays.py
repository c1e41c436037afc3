"""Labelled images as arrays: in NumPy's files, or in IDX, the format of MNIST."""

import hashlib
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import IO, Any, NamedTuple

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.checks import check_classes, contents_of
from echo_bench.data.formats import ImageFormat
from echo_bench.data.images.bit_depth import bits_for, bits_note
from echo_bench.data.images.decode import FULL_BITS, MAX_PIXELS
from echo_bench.data.images.stored import Decoded, ImageSet, Picture, StoredImages, labelled
from echo_bench.data.intake import Intake
from echo_bench.data.listing import File
from echo_bench.data.split_names import COLUMNS, SKIP, SPLITS, option_for, words
from echo_bench.data.splits.indexed import Gathering, InBlocks
from echo_bench.errors import InputError, format_bytes, listed
from echo_bench.text_files import unpacked

MAX_ARRAY_BYTES = 8_000_000_000
_KINDS = {
    **dict.fromkeys(["x", "image", "images", "img", "imgs", "data", "input", "inputs"], "images"),
    **dict.fromkeys(["y", "label", "labels", "target", "targets"], "labels"),
    **{"arr 0": "images", "arr 1": "labels"},
}
_IDX = re.compile(r"(?i)([^.]+)[-_](images|labels)[-_.]idx\d[-_.]\w+")
_LARGEST_BLOCK = 256
_LEAST_BLOCKS = 200
_CHANCE_MARGIN = 0.05
# Rows this close are fetched in one request, with the held-out ones between them.
_MOST_SKIPPED_ROWS = 16
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class _Array(NamedTuple):
    """An array that is not read yet. In an archive, it is the `member`."""

    name: str
    kind: str | None
    split: str
    file: File
    member: zipfile.ZipInfo | None = None
    column: str = ""


@dataclass(frozen=True)
class ImageArrays(StoredImages):
    """Images in memory, as uint8 of shape (count, height, width, channels).

    Those of an `idx` file are read in blocks, and stream if a remote file holds these very bytes.
    """

    images: np.ndarray
    labels: np.ndarray
    idx: File | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def picture(self, index: int) -> Picture:
        return Picture(self.images[index], "", partial(labelled, self.labels[index]))

    def stamp(self) -> str:
        digest = hashlib.sha256(repr(self.images.shape).encode() + self.labels.tobytes())
        digest.update(np.ascontiguousarray(self.images).data)
        return digest.hexdigest()

    @cached_property
    def contents(self) -> np.ndarray:
        return contents_of([self.images])

    def for_training(self, source: Decoded, local: Any) -> tuple[Any, Any]:
        if not self.idx or not isinstance(local, dict):
            return local, None
        blocks, origin = InBlocks(local, block_size(local["label"])), self.idx.origin
        grey_bytes = (magic := self.idx.read(0, 4)) in (b"\0\0\x08\x02", b"\0\0\x08\x03")
        if (
            grey_bytes
            and self.images.shape[1:] == source.square.shape
            and origin
            and origin.reads_parts()
        ):
            return blocks, _RemoteRows(origin, 4 + 4 * magic[3], source.indices, blocks)
        return blocks, None


class _RemoteRows(Gathering):
    """The images of `local`, which are these `rows` of a remote file. Labels come from the copy."""

    def __init__(self, origin: Any, header: int, rows: np.ndarray, local: InBlocks) -> None:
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


def block_size(labels: np.ndarray) -> int:
    """How many neighbours of a file are read together, here and in one request to a server.

    Where neighbours share a label more often than chance has it, the file is sorted, and blocks
    would make batches of one class.
    """
    chance = np.square(np.bincount(labels) / len(labels)).sum()
    mixed = len(labels) > 1 and np.mean(labels[1:] == labels[:-1]) < chance + _CHANCE_MARGIN
    return int(np.clip(len(labels) // _LEAST_BLOCKS, 1, _LARGEST_BLOCK)) if mixed else 1


def _is_array_file(file: File) -> bool:
    return file.has_suffix(".npy", ".npz") or bool(_IDX.fullmatch(file.base))


def _read(intake: Intake, files: list[File]) -> ImageSet:
    """An array's split is in its own name, or in its file's or folder's, or else is `train`."""
    arrays = [each for file in _with_companions(intake, files) for each in _arrays(intake, file)]
    used: dict[tuple[str, str | None], _Array] = {}
    for each in (x for x in arrays if x.kind and x.split != SKIP):
        if (
            other := used.setdefault((each.split, each.kind), each)
        ) != each and each.split != "test":
            raise InputError(
                f"Both {other.name!r} and {each.name!r} in {intake.place} could be the "
                f"{each.split} split. Keep one, or leave one out with {option_for('NAME', SKIP)}."
            )
    if not used or "arr_2" in [x.name for x in arrays]:
        raise InputError(
            f"Cannot tell the images and labels among the arrays of {intake.place}: "
            f"{listed([x.name for x in arrays], 10)}. Name them images and labels, or x_train, "
            "y_train, x_val and y_val."
        )
    pairs = {}
    for split in SPLITS:
        images, labels = (used.get((split, kind)) for kind in ("images", "labels"))
        if images and labels:
            pairs[split], intake.sources[split] = (images, labels), f"{images.name}, {labels.name}"
        elif (one := images or labels) and split != "test":
            missing = "labels" if images else "images"
            raise InputError(
                f"{intake.place} has {one.name}, but no {missing} for its {split} split."
            )
    if "train" not in pairs:
        raise InputError(f"{intake.place} has no training split. Add its images and labels.")
    read = [each for pair in pairs.values() for each in pair]
    _check_size(sum(x.member.file_size if x.member else x.file.size for x in read), intake.place)
    intake.reads(files)
    loaded = {split: (_load(x), _load(y)) for split, (x, y) in pairs.items()}
    beside = [x for x in arrays if x.file == pairs["train"][0].file and not x.kind]
    beside = [x for x in beside if x.column.lower() in COLUMNS or intake.names_groups(x.column)]
    columns = {} if "validation" in pairs else _divide(intake, loaded, beside)
    others = [x.name for x in arrays if x not in read and x.column not in columns]
    intake.not_read("Other arrays", others)
    found = _image_set(intake, loaded)._replace(columns=columns)
    if _IDX.fullmatch((file := pairs["train"][0].file).base):
        train: Any = found.splits["train"]
        found = found._replace(splits={**found.splits, "train": replace(train, idx=file)})
    return found


def _divide(intake: Intake, loaded: dict[str, Any], beside: list[_Array]) -> dict[str, Any]:
    """Follows an array of splits, and gives those that say something of each image."""
    x, y = loaded["train"]
    columns = {each.column: _load(each).astype(str) for each in beside}
    columns = {name: values for name, values in columns.items() if values.shape == (len(x),)}
    name = next((k for k, v in columns.items() if intake.splits.is_column(k, {*v.tolist()})), None)
    if name is None or len(x) != len(y):
        return columns
    distinct, codes = np.unique(columns[name], return_inverse=True)
    splits = [intake.splits.of_value(name, each, intake.place) for each in distinct.tolist()]
    if "train" not in splits:
        raise InputError(f"{intake.place} has no training split in {name!r}.")
    rows = {k: np.flatnonzero((np.array(splits) == k)[codes]) for k in SPLITS}
    loaded |= {k: (x[each], y[each]) for k, each in rows.items() if len(each)}
    intake.sources |= dict.fromkeys(loaded, intake.sources["train"])
    intake.notes.append(f"The array {name!r} gives the splits.")
    return {k: v[np.append(rows["train"], rows["validation"])] for k, v in columns.items()}


def _with_companions(intake: Intake, files: list[File]) -> list[File]:
    """One IDX or .npy file stands for its whole data set, and a folder may hold several."""

    def data_set(file: File) -> object:
        idx = _IDX.fullmatch(file.base)
        return (x := intake.splits.named(idx[1])) and x.subject if idx else file.base[-4:].lower()

    if intake.single and not files[0].has_suffix(".npz"):
        near = intake.near(
            lambda x: _is_array_file(x) and data_set(x) == data_set(files[0]), depth=0
        )
        # Where a file is there both packed and unpacked, the unpacked one sorts first.
        return list({file.base: file for file in reversed(near)}.values())
    if len({data_set(x) for x in files if _IDX.fullmatch(x.base)} - {None}) > 1:
        raise InputError(f"{intake.place} holds several IDX data sets. Give --data a file of one.")
    return files


def _arrays(intake: Intake, file: File) -> Iterator[_Array]:
    alone = file.has_suffix(".npz") and sum(map(_is_array_file, intake.files)) == 1
    split = named.split if not alone and (named := intake.named(file)) else "train"
    if not file.has_suffix(".npz"):
        # Of train_data_labels, the last word counts.
        kinds = [_KINDS[word] for word in words(file.base) if word in _KINDS]
        yield _Array(file.name, kinds[-1] if kinds else None, split, file)
        return
    with _explaining(file), zipfile.ZipFile(file.path) as archive:
        members = archive.infolist()
    for member in members:
        name = member.filename.removesuffix(".npy")
        rest = [x for x in words(name) if x != "set" and not intake.splits.named(x)]
        own = intake.splits.split_in(name) or split
        shown = name if alone else f"{name} in {file.name}"
        yield _Array(shown, _KINDS.get(" ".join(rest)), own, file, member, name)


def _load(array: _Array) -> np.ndarray:
    with _explaining(file := array.file):
        if array.member:
            with zipfile.ZipFile(file.path) as archive, archive.open(array.member) as member:
                return np.lib.format.read_array(member)
        with unpacked(file.path, "IDX, .npy or .npz files") as stream:
            return (
                np.lib.format.read_array(stream)
                if file.has_suffix(".npy")
                else read_idx(stream, file)
            )


@contextmanager
def _explaining(file: File) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError, OSError) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{file} holds Python objects, and loading those can run code. Save images of one "
                "size as numbers, and labels as numbers or `astype(str)`."
            ) from error
        raise InputError(f"{file} is cut off or damaged ({error}). Copy it again.") from error


def read_idx(stream: IO[bytes], name: object) -> np.ndarray:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 1 <= magic[3] <= 4:
        raise ValueError(f"it is no IDX file, but starts with {magic + stream.read(12)!r}")
    dtype, shape = (
        np.dtype(_TYPES[magic[2]]),
        np.frombuffer(stream.read(4 * magic[3]), ">u4", magic[3]),
    )
    _check_size(size := math.prod(shape.tolist()) * dtype.itemsize, name)
    # Reading to the end also makes gzip verify its checksum.
    if len(content := stream.read(size)) != size or stream.read(1):
        raise ValueError(
            f"it is {'shorter' if len(content) < size else 'longer'} than its header says"
        )
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _check_size(size: int, path: object) -> None:
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{path} holds {format_bytes(size)} of arrays, over the limit of "
            f"{format_bytes(MAX_ARRAY_BYTES)}. Use class folders or TFDS, which are read from disk."
        )


def _image_set(intake: Intake, pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> ImageSet:
    """Reads each split's (images, labels) in any usual layout. `train` gives the classes."""
    where = {split: f"the {split} split of {intake.place}" for split in pairs}
    images = {split: _channels_last(x, where[split]) for split, (x, _) in pairs.items()}
    labels = {split: _labels(y, len(x), where[split]) for split, (x, y) in pairs.items()}
    white = _white(images["train"], where["train"])
    if white > 255:
        brightest = max(_largest(x, where[split]) for split, x in images.items())
        white = 2 ** bits_for(brightest) - 1
        intake.notes += [bits_note(brightest)] if bits_for(brightest) < FULL_BITS else []
    classes = np.unique(labels["train"])
    names = {split: list(map(str, np.unique(values))) for split, values in labels.items()}
    check_classes(names["train"], names.get("validation", ()), intake.place)
    # A test split's labels are often withheld.
    if set(names.get("test", ())) - set(names["train"]):
        intake.notes.append("The test split is not read: it has labels that no training image has.")
        del labels["test"]
    indices = {split: np.searchsorted(classes, x).astype(np.int32) for split, x in labels.items()}
    splits = {k: ImageArrays(_to_uint8(images[k], white, where[k]), x) for k, x in indices.items()}
    return ImageSet(splits, names["train"])


def _channels_last(images: np.ndarray, where: str) -> np.ndarray:
    shape = images.shape
    if images.ndim == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        images = images.reshape(len(images), math.isqrt(shape[1]), math.isqrt(shape[1]))
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim == 4 and images.shape[-1] > 4 >= images.shape[1]:
        images = images.transpose(0, 2, 3, 1)
    if (
        images.ndim != 4
        or images.shape[-1] > 4
        or not images.size
        or images.dtype.kind not in "buif"
    ):
        raise InputError(
            f"The images in {where} are {images.dtype} of shape {shape}. Save numbers of shape "
            "(count, height, width), or with an axis of 1 to 4 channels, and at least one image."
        )
    if images.shape[1] * images.shape[2] > MAX_PIXELS:
        raise InputError(
            f"The images in {where} are over the limit of {MAX_PIXELS:,} pixels. Shrink them."
        )
    return images


def _white(images: np.ndarray, where: str) -> float:
    """The value of a white pixel, taken from the training images and used for all splits."""
    if images.dtype == np.uint8:
        return 255
    largest = _largest(images, where)
    return 1 if largest <= 1.001 else 255 if largest <= 255.5 else 65535


def _largest(images: np.ndarray, where: str, most: float = 65535) -> float:
    low, high = float(images.min()), float(images.max())
    if not 0 <= low <= high <= most:
        raise InputError(
            f"The pixels in {where} run from {low:g} to {high:g}. Save them without normalising, "
            "from 0 to 1, 255 or 65535, and on the same scale in every split."
        )
    return high


def _to_uint8(images: np.ndarray, white: float, where: str) -> np.ndarray:
    if images.dtype == np.uint8 and white == 255:
        return np.ascontiguousarray(images)
    _largest(images, where, white * 1.002)
    scaled = np.empty(images.shape, np.uint8)
    for start in range(0, len(images), 256):  # All at once would take four bytes a pixel more.
        part = images[start : start + 256].astype(np.float32) * (255 / white)
        scaled[start : start + 256] = part.round().clip(0, 255)
    return scaled


def _labels(labels: np.ndarray, count: int, where: str) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.dtype.kind in "buif":
        one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
        labels = labels.argmax(axis=1) if one_hot else labels
    if labels.shape != (count,):
        raise InputError(
            f"There are {count:,} images in {where}, but labels of shape {labels.shape}. "
            "Give one label, or one one-hot row, for each image."
        )
    if labels.dtype.kind in "SU":
        return np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels
    if labels.dtype.kind not in "buif" or not (np.isfinite(labels) & (labels % 1 == 0)).all():
        raise InputError(f"The labels in {where} are not classes. Give whole numbers or names.")
    return labels.astype(np.int64)


FORMAT = ImageFormat("IDX, .npy or .npz files", _is_array_file, _read)
