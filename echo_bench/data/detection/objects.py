"""What every reader of detection data gives: splits of stored images with their objects."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

# Where each EXIF orientation that swaps width and height takes the stored point (x, y).
_TURNS = {
    5: lambda x, y: (y, x),
    6: lambda x, y: (1 - y, x),
    7: lambda x, y: (1 - y, 1 - x),
    8: lambda x, y: (y, 1 - x),
}


@dataclass(frozen=True)
class Objects:
    """One row for each object.

    Attributes:
        boxes: (left, top, right, bottom), in shares of the image's width and height.
        labels: Indices of classes.
        crowd: Whether the box is drawn around many objects that are not told apart.
        areas: In pixels. COCO gives the area of the outline, and sorts objects into sizes by it.
    """

    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    areas: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def visible(self) -> "Objects":
        """The boxes cut off at the image's edges, without those that are left with no area."""
        boxes = self.boxes.clip(0, 1).astype(np.float32)
        kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return Objects(boxes[kept], self.labels[kept], self.crowd[kept], self.areas[kept])

    def turned(self, orientation: int) -> "Objects":
        """Boxes drawn on stored pixels, moved to where EXIF orientation 5, 6, 7 or 8 shows them."""
        corners = np.stack(_TURNS[orientation](self.boxes[:, 0::2], self.boxes[:, 1::2]), axis=-1)
        return dataclasses.replace(self, boxes=np.sort(corners, axis=1).reshape(-1, 4))

    def padded(self, rows: int) -> dict[str, np.ndarray]:
        """The entries of an example, each with `rows` rows. Padding has the label -1."""
        entries: dict[str, np.ndarray] = {
            "boxes": np.zeros((rows, 4), np.float32),
            "labels": np.full(rows, -1, np.int32),
            "crowd": np.zeros(rows, bool),
            "areas": np.zeros(rows, np.float32),
        }
        for name, values in entries.items():
            values[: len(self)] = getattr(self, name)
        return entries


class Scenes(Protocol):
    """One split as it is stored. No image has more than `most_objects`."""

    @property
    def most_objects(self) -> int: ...

    def __len__(self) -> int: ...

    def read(self, index: int, at_least: int) -> tuple[Image.Image, Objects]:
        """One image as `open_image` gives it, and its visible objects."""

    def stored(self, index: int) -> object:
        """One image's bytes or record."""

    def stamp(self) -> str:
        """Text that changes when any of the stored files does."""


@dataclass(frozen=True)
class Annotated:
    """A data set. Labels index `classes`, and `names` are those of the training images."""

    train: Scenes
    validation: Scenes | None
    classes: Sequence[str]
    fingerprint: str
    names: Sequence[str] | None = None
    notes: Sequence[str] = ()
