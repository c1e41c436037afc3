"""Labelled images that are stored as arrays, in any usual layout and on any usual scale."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from echo_bench.data.images.bit_depth import bits_for, bits_note
from echo_bench.data.images.decode import FULL_BITS, MAX_PIXELS
from echo_bench.data.images.stored import ImageSet, Picture, StoredImages, labelled
from echo_bench.errors import InputError, format_bytes

MAX_ARRAY_BYTES = 8_000_000_000


@dataclass(frozen=True)
class ImageArrays(StoredImages):
    """Images in memory, as uint8 of shape (count, height, width, channels)."""

    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def picture(self, index: int) -> Picture:
        return Picture(self.images[index], "", partial(labelled, self.labels[index]))

    def stamp(self) -> str:
        digest = hashlib.sha256(repr(self.images.shape).encode() + self.labels.tobytes())
        digest.update(np.ascontiguousarray(self.images).data)
        return digest.hexdigest()


def check_array_size(size: int, path: Path) -> None:
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{path} holds {format_bytes(size)} of arrays, over the limit of "
            f"{format_bytes(MAX_ARRAY_BYTES)}. Use class folders or TFDS, which are read from disk."
        )


def from_arrays(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]], path: Path) -> ImageSet:
    """Reads each split's (images, labels) in any usual layout. `train` gives the classes."""
    if "train" not in pairs:
        raise InputError(f"{path} has no training split. Add the training images and labels.")
    where = {split: f"the {split} split of {path}" for split in pairs}
    images = {split: _channels_last(x, where[split]) for split, (x, _) in pairs.items()}
    labels = {split: _labels(y, len(x), where[split]) for split, (x, y) in pairs.items()}
    white = _white(images["train"], where["train"])
    notes = []
    if white > 255:
        brightest = max(_largest(x, where[split]) for split, x in images.items())
        white = 2 ** bits_for(brightest) - 1
        notes += [bits_note(brightest)] if bits_for(brightest) < FULL_BITS else []
    classes = np.unique(labels["train"])
    splits = {}
    for split, values in labels.items():
        if (known := np.isin(values, classes)).all():
            indices = np.searchsorted(classes, values).astype(np.int32)
            splits[split] = ImageArrays(_to_uint8(images[split], white, where[split]), indices)
        elif split != "test":  # A test split's labels are often withheld.
            raise InputError(
                f"The label {values[~known][0].item()!r} is in {where[split]}, but in no training "
                "example. Add some, or remove it."
            )
        else:
            notes.append("The test split is not read: it has labels that no training image has.")
    return ImageSet(splits, [str(name) for name in classes], notes=notes)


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
