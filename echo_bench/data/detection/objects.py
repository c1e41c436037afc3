"""The objects in one image, and the entries that they make in its example."""

import dataclasses
from dataclasses import dataclass

import numpy as np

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

    def entries(self, rows: int) -> dict[str, np.ndarray]:
        """The objects in `rows` rows. Padding has the label -1."""
        entries: dict[str, np.ndarray] = {
            "boxes": np.zeros((rows, 4), np.float32),
            "labels": np.full(rows, -1, np.int32),
            "crowd": np.zeros(rows, bool),
            "areas": np.zeros(rows, np.float32),
        }
        for name, values in entries.items():
            values[: len(self)] = getattr(self, name)
        return entries
