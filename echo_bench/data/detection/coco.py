"""Detection data from COCO JSON files and the images that they name."""

import hashlib
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from echo_bench.data.detection.coco_json import CocoFile, Entry
from echo_bench.data.detection.coco_layout import find_annotations, find_images
from echo_bench.data.detection.objects import Annotated, Objects
from echo_bench.data.images.decode import UnreadableImage, open_image
from echo_bench.data.images.labelled import composed, stamp_files
from echo_bench.data.origins import fetch, origin_of
from echo_bench.errors import InputError

MAX_OBJECTS = 1000


@dataclass(frozen=True)
class CocoScenes:
    """The images of one file. `files` holds each one's path, size and time of last change."""

    source: Path
    entries: list[Entry]
    files: list[tuple[Path, int, float]]
    labels: dict[str, int]
    most_objects: int
    remote: bool = False

    def __len__(self) -> int:
        return len(self.entries)

    def read(self, index: int, at_least: int) -> tuple[Image.Image, Objects]:
        entry, path = self.entries[index], self.files[index][0]
        image = open_image(fetch(path) if self.remote else path, str(path), at_least)
        shown = image.info["full_size"]
        stated = entry.size or shown
        objects = _objects(entry, stated, self.labels)
        if not _same_shape(stated, shown):
            # Some labelling tools ignore the EXIF tag, and then state the size as it is stored.
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            if orientation not in (5, 6, 7, 8) or not _same_shape(stated[::-1], shown):
                raise UnreadableImage(
                    str(path),
                    f"it is {shown[0]} x {shown[1]} pixels, but {self.source} has its boxes on "
                    f"{stated[0]:g} x {stated[1]:g}",
                    "Use the image that was labelled, or correct its `width` and `height`.",
                )
            objects = objects.turned(orientation)
        return image, objects.visible()

    def stored(self, index: int) -> bytes:
        path = self.files[index][0]
        return fetch(path) if self.remote else path.read_bytes()

    def streamed(self) -> "CocoScenes | None":
        return replace(self, remote=True) if origin_of(self.files[0][0]) else None

    def stamp(self) -> str:
        return stamp_files([_status(self.source), *self.files])


def read_coco_splits(place: Path) -> Annotated:
    """The data at `place`. Categories are matched by name, as files may number them differently."""
    files, notes = find_annotations(place)
    classes = list(dict.fromkeys(name for file in files.values() for name in file.categories))
    labels = {name: label for label, name in enumerate(classes)}
    splits = {split: _scenes(file, split, labels) for split, file in files.items()}
    digest = hashlib.sha256(repr(classes).encode())
    for split, scenes in splits.items():
        for entry, (_, size, _) in zip(scenes.entries, scenes.files, strict=True):
            digest.update(repr((split, entry, size)).encode())
    for file in files.values():
        if count := sum(_count_empty(entry) for entry in file.entries):
            notes.append(f"Boxes without area in {file.path.name} are left out: {count:,}.")
    paths = [{path for path, _, _ in scenes.files} for scenes in splits.values()]
    if len(paths) == 2 and (both := paths[0] & paths[1]):
        notes.append(
            f"Validation images that are also training images: {len(both):,}. "
            "The metrics will look better than they are."
        )
    names = [composed(entry.file_name) for entry in files["train"].entries]
    return Annotated(
        splits["train"], splits.get("validation"), classes, digest.hexdigest()[:16], names, notes
    )


def _scenes(file: CocoFile, split: str, labels: dict[str, int]) -> CocoScenes:
    fullest = max(file.entries, key=lambda entry: len(entry.annotations))
    most = len(fullest.annotations)
    if not most:
        raise InputError(f"{file.path} holds no boxes. Give a file with `annotations`.")
    if most > MAX_OBJECTS:
        raise InputError(
            f"{fullest.file_name} in {file.path} has {most:,} boxes, over the limit of "
            f"{MAX_OBJECTS:,}. Cut the image into tiles."
        )
    files = [_status(path) for path in find_images(file, split)]
    return CocoScenes(file.path, file.entries, files, labels, most)


def _status(path: Path) -> tuple[Path, int, float]:
    try:
        status = path.stat()
    except (OSError, ValueError):  # Reading it names the file and the cause.
        return path, 0, 0
    return path.absolute(), status.st_size, status.st_mtime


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
