"""Detection data from COCO JSON files and the images that they name."""

from pathlib import Path

from echo_bench.data.detection.annotated import as_image_set
from echo_bench.data.detection.box_form import check_box_form
from echo_bench.data.detection.coco_json import CocoFile
from echo_bench.data.detection.coco_layout import (
    fetch_images,
    find_annotations,
    find_images,
    is_json,
)
from echo_bench.data.formats import ImageFormat
from echo_bench.data.images.stored import ImageSet


def read_coco_splits(place: Path) -> ImageSet:
    return as_image_set(*find_annotations(place), _checked_images)


def _checked_images(file: CocoFile, split: str) -> list[Path]:
    check_box_form(file, paths := find_images(file, split))
    return paths


_DESCRIPTION = "a COCO JSON file, a folder with such files and their images"
FORMAT = ImageFormat(_DESCRIPTION, is_json, read_coco_splits, boxes=True, fetch_rest=fetch_images)
