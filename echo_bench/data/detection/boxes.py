"""Images with their boxes, whichever format those were in."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from echo_bench.data.batch import Batch
from echo_bench.data.cache import digest
from echo_bench.data.checks import Unreadable, check_classes
from echo_bench.data.images.stored import ImageFiles, ImageSet, Rest, is_image
from echo_bench.data.intake import Intake
from echo_bench.data.listing import File, composed
from echo_bench.errors import InputError

MAX_OBJECTS = 1000
# Where each EXIF orientation that swaps width and height takes the stored point (x, y).
_TURNS = {
    5: lambda x, y: (y, x),
    6: lambda x, y: (1 - y, x),
    7: lambda x, y: (1 - y, 1 - x),
    8: lambda x, y: (y, 1 - x),
}


class Annotation(NamedTuple):
    """An object, with its `bbox` as (left, top, width, height) in pixels."""

    category: str
    bbox: tuple[float, ...]
    area: float
    crowd: bool


class Entry(NamedTuple):
    """An image. `size` is the (width, height) that its boxes refer to, where the file gives one."""

    file_name: str
    size: tuple[float, float] | None
    annotations: list[Annotation]


class Scaled(Entry):
    """An image whose boxes are in shares of its width and height."""

    def in_pixels(self, size: tuple[int, int]) -> Entry:
        """Rounding gives back the pixels from which shares with six decimals were made."""
        boxes = []
        for each in self.annotations:
            left, top, width, height = each.bbox
            corners = (np.array([[left, top], [left + width, top + height]]) * size).round(2)
            bbox = (*corners[0], *(corners[1] - corners[0]))
            boxes.append(Annotation(each.category, bbox, bbox[2] * bbox[3], each.crowd))
        return Entry(self.file_name, size, boxes)


class Annotated(NamedTuple):
    """One split: what holds its boxes, the classes that it knows, and an entry for each image."""

    source: str
    classes: Sequence[str]
    entries: Sequence[Entry]
    images: Sequence[File]


@dataclass(frozen=True, kw_only=True)
class _Images(ImageFiles):
    """Their `labels` are entries."""

    classes: dict[str, int]
    most_objects: int

    def rest(self, index: int) -> Rest:
        return partial(
            _rest, self.labels[index], self.classes, self.most_objects, self.files[index].place
        )

    def stamp(self) -> str:
        return digest([super().stamp(), self.classes])


def as_image_set(intake: Intake, found: Mapping[str, Annotated]) -> ImageSet:
    """The splits as one. Categories are matched by name, as their numbers may differ."""
    classes = list(dict.fromkeys(name for each in found.values() for name in each.classes))
    labels, splits = {name: label for label, name in enumerate(classes)}, {}
    for split, (source, _, entries, images) in found.items():
        fullest = max(entries, key=lambda entry: len(entry.annotations))
        if not (most := len(fullest.annotations)):
            raise InputError(f"{source} holds no boxes. Give annotations that have some.")
        if most > MAX_OBJECTS:
            raise InputError(
                f"{fullest.file_name} in {source} has {most:,} boxes, over the limit of "
                f"{MAX_OBJECTS:,}. Cut the image into tiles."
            )
        if count := sum(map(_count_empty, entries)):
            intake.notes.append(f"Boxes without area in {source} are left out: {count:,}.")
        names = [composed(entry.file_name) for entry in entries]
        splits[split] = _Images(images, entries, names, classes=labels, most_objects=most)
        intake.sources[split] = source
    held = found["validation"].entries if "validation" in found else ()
    check_classes(
        found["train"].classes, {x.category for y in held for x in y.annotations}, intake.place
    )
    used = {file.place for each in found.values() for file in each.images}
    intake.reads(file for each in found.values() for file in each.images)
    others = [x for x in intake.files if is_image(x) and x.place not in used]
    intake.set_aside(others, "Images of the test split or without annotations")
    identity = (
        (k, x, file.size)
        for k, y in found.items()
        for x, file in zip(y.entries, y.images, strict=True)
    )
    return ImageSet(splits, classes, digest(itertools.chain([classes], identity), 16))


def objects(boxes: np.ndarray, labels: Any, crowd: Any, areas: Any, rows: int) -> Batch:
    """An example's objects in so many rows. Padding has the label -1.

    Boxes are cut off at the image's edges, and those that are left with no area are left out.

    Args:
        boxes: (left, top, right, bottom), in shares of the image's width and height.
        crowd: Whether the box is drawn around many objects that are not told apart.
        areas: In pixels. COCO gives the area of the outline, and sorts objects into sizes by it.
    """
    boxes = boxes.clip(0, 1).astype(np.float32)
    kept = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
    if len(kept) > rows:
        raise InputError(f"An image has {len(kept):,} boxes, over the limit of {rows} for TFDS.")
    entries: Batch = {
        "boxes": np.zeros((rows, 4), np.float32),
        "labels": np.full(rows, -1, np.int32),
        "crowd": np.zeros(rows, bool),
        "areas": np.zeros(rows, np.float32),
    }
    for padded, values in zip(entries.values(), (boxes, labels, crowd, areas), strict=True):
        padded[: len(kept)] = np.atleast_1d(values)[kept]
    return entries


def upright(left: float, top: float, width: float, height: float) -> tuple[float, ...]:
    """A box that was dragged up or to the left has a negative side."""
    return left + min(width, 0), top + min(height, 0), abs(width), abs(height)


def number(value: Any) -> float:
    """A finite number, also from text, or else NaN."""
    try:
        parsed = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return parsed if math.isfinite(parsed) else math.nan


def _rest(entry: Entry, classes: dict[str, int], rows: int, name: str, image: Image.Image) -> Batch:
    shown = image.info["full_size"]
    entry = entry.in_pixels(shown) if isinstance(entry, Scaled) else entry
    names, bboxes, areas, crowd = (
        zip(*entry.annotations, strict=True) if entry.annotations else [()] * 4
    )
    boxes, stated = np.array(bboxes).reshape(-1, 4), entry.size or shown
    boxes = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) / np.tile(stated, 2)
    if not _same_shape(stated, shown):
        # Some labelling tools ignore the EXIF tag, and then state the size as it is stored.
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if orientation not in _TURNS or not _same_shape(stated[::-1], shown):
            cause = "it is {} x {} pixels, but has its boxes on {:g} x {:g}".format(*shown, *stated)
            raise Unreadable(name, cause)
        corners = np.stack(_TURNS[orientation](boxes[:, 0::2], boxes[:, 1::2]), axis=-1)
        boxes = np.sort(corners, axis=1).reshape(-1, 4)
    return objects(boxes, [classes[x] for x in names], crowd, areas, rows)


def _count_empty(entry: Entry) -> int:
    """How many boxes have no area inside the image."""
    right, bottom = entry.size or (math.inf, math.inf)
    return sum(
        min(x + width, right) <= max(x, 0) or min(y + height, bottom) <= max(y, 0)
        for x, y, width, height in (each.bbox for each in entry.annotations)
    )


def _same_shape(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    """Whether one size is the other scaled, as when images are shrunk after labelling."""
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=0.02)
