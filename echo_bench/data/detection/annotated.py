"""Images with their boxes, whichever format those were in."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from echo_bench.data.batch import Batch
from echo_bench.data.cache import digest
from echo_bench.data.detection.coco_json import Annotation, CocoFile, Entry
from echo_bench.data.detection.objects import Objects
from echo_bench.data.images.decode import UnreadableImage
from echo_bench.data.images.listed.finder import file_status
from echo_bench.data.images.stored import ImageFiles, ImageSet, Rest
from echo_bench.data.listing import composed
from echo_bench.data.summary import in_both_splits
from echo_bench.errors import InputError

MAX_OBJECTS = 1000
# Given a file and its split: where each entry's image is, or would be.
_Find = Callable[[CocoFile, str], list[Path]]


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


@dataclass(frozen=True, kw_only=True)
class CocoImages(ImageFiles):
    """The images of the annotation file `source`, whose entries are their `labels`."""

    source: Path
    classes: dict[str, int]
    most_objects: int

    def rest(self, index: int) -> Rest:
        names = self.files[index][0], self.source
        return partial(_rest, self.labels[index], self.classes, self.most_objects, *names)

    def stamp(self) -> str:
        return digest([super().stamp(), self.classes])


def _rest(
    entry: Entry, classes: dict[str, int], rows: int, name: str, source: Path, image: Image.Image
) -> Batch:
    shown = image.info["full_size"]
    entry = entry.in_pixels(shown) if isinstance(entry, Scaled) else entry
    stated = entry.size or shown
    objects = _objects(entry, stated, classes)
    if not _same_shape(stated, shown):
        # Some labelling tools ignore the EXIF tag, and then state the size as it is stored.
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if orientation not in (5, 6, 7, 8) or not _same_shape(stated[::-1], shown):
            raise UnreadableImage(
                name,
                f"it is {shown[0]} x {shown[1]} pixels, but {source} has its boxes on "
                f"{stated[0]:g} x {stated[1]:g}",
                "Use the image that was labelled, or correct its `width` and `height`.",
            )
        objects = objects.turned(orientation)
    return objects.visible().entries(rows)


def as_image_set(files: Mapping[str, CocoFile], notes: list[str], find: _Find) -> ImageSet:
    """The splits' files as one. Categories are matched by name, as their numbers may differ."""
    classes = list(dict.fromkeys(name for file in files.values() for name in file.categories))
    labels = {name: label for label, name in enumerate(classes)}
    splits = {split: _images(file, split, labels, find) for split, file in files.items()}
    identity = (
        (split, entry, size)
        for split, images in splits.items()
        for entry, (_, size, _) in zip(images.labels, images.files, strict=True)
    )
    for file in files.values():
        if count := sum(_count_empty(entry) for entry in file.entries):
            notes.append(f"Boxes without area in {file.path.name} are left out: {count:,}.")
    notes += in_both_splits(
        {split: [path for path, _, _ in images.files] for split, images in splits.items()}
    )
    sources = {
        split: f"{x.source.name} with {Path(x.files[0][0]).parent.name}/"
        for split, x in splits.items()
    }
    return ImageSet(
        splits, classes, digest(itertools.chain([classes], identity), 16), notes, sources
    )


def _images(file: CocoFile, split: str, labels: dict[str, int], find: _Find) -> CocoImages:
    fullest = max(file.entries, key=lambda entry: len(entry.annotations))
    most = len(fullest.annotations)
    if not most:
        raise InputError(f"{file.path} holds no boxes. Give annotations that have some.")
    if most > MAX_OBJECTS:
        raise InputError(
            f"{fullest.file_name} in {file.path} has {most:,} boxes, over the limit of "
            f"{MAX_OBJECTS:,}. Cut the image into tiles."
        )
    files = list(map(file_status, find(file, split)))
    names = [composed(entry.file_name) for entry in file.entries]
    return CocoImages(
        names, files, file.entries, source=file.path, classes=labels, most_objects=most
    )


def _objects(entry: Entry, size: tuple[float, float], labels: dict[str, int]) -> Objects:
    annotations = entry.annotations
    boxes = np.array([each.bbox for each in annotations]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return Objects(
        boxes=boxes / np.tile(size, 2),
        labels=np.array([labels[each.category] for each in annotations], int),
        crowd=np.array([each.crowd for each in annotations], bool),
        areas=np.array([each.area for each in annotations]),
    )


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
