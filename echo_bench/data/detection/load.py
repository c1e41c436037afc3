"""Object detection data from whatever `--data` names."""

from dataclasses import replace
from pathlib import Path

from echo_bench.data.dataset import Data
from echo_bench.data.detection.coco import read_coco_splits
from echo_bench.data.detection.tfds_objects import read_tfds_objects
from echo_bench.data.formats import ImageFormat, first_fitting, formats
from echo_bench.data.images.bit_depth import with_bits_in_use
from echo_bench.data.images.decode import Squeezed
from echo_bench.data.images.examples import as_data, divide, fit_in_memory
from echo_bench.data.images.in_records import ImageRecords
from echo_bench.data.images.scan import scan
from echo_bench.data.images.stored import ImageSet
from echo_bench.data.split_names import choosing_splits
from echo_bench.data.tfds.dataset import find_data
from echo_bench.errors import InputError


def load_detection(
    path: str | None,
    default_tfds_name: str | None,
    train_size: int,
    eval_size: int,
    *,
    skip_unreadable: bool = False,
    fingerprint: str = "",
    splits: str | None = None,
    record_order: str = "index",
) -> Data:
    """Examples with a square uint8 `image`, its first (width, height) as `size`, and its objects.

    Those are `boxes`, `labels`, `crowd` and `areas` as in `Objects`, padded with the label -1.
    Data that fits in 256 MB is decoded once and kept in memory. No test split is read.

    Args:
        path: COCO JSON, Pascal VOC XML, YOLO text, or a TFDS folder or name.
        default_tfds_name: What to read when `path` is None.
        train_size: The side of a training image, before augmentation.
        eval_size: The side of a validation image.
        skip_unreadable: Leave out and count unreadable images, instead of refusing the data.
        fingerprint: Stands for anything else that results depend on, such as initial weights.
        splits: Settles what names mean, as in `extra:validation,old:skip` or `ignore_names`.
        record_order: How ArrayRecord is read: "index", "blocks", or by its size with "auto".
    """
    if min(train_size, eval_size) < 1:
        raise InputError(f"Image sizes must be at least 1, not {train_size} and {eval_size}.")
    with choosing_splits(splits):
        found = _read(path, default_tfds_name, record_order)
    squares = Squeezed(train_size), Squeezed(eval_size)
    if isinstance(found, ImageRecords):
        data = found.as_data(*squares, keep=True, skip=skip_unreadable)
        return replace(data, fingerprint=data.fingerprint + fingerprint)
    found = with_bits_in_use(found)
    sources = readable = divide(found, *squares)
    if skip_unreadable:
        readable = [scan(source, keep=False, skip_unreadable=True)[0] for source in sources]
    where, keep = str(path or default_tfds_name), fit_in_memory(readable)
    data = as_data(found, sources, where, keep, skip_unreadable)
    if keep and not (~data.validation["crowd"] & (data.validation["labels"] >= 0)).any():
        raise InputError(
            f"The validation images of {where} hold no objects to detect. Give a validation split "
            "with boxes that have an area and are not crowds."
        )
    return replace(data, fingerprint=data.fingerprint + fingerprint)


def _read(path: str | None, default: str | None, order: str) -> ImageSet | ImageRecords:
    known = [x for x in formats(ImageFormat) if x.boxes]
    place = find_data(path, default, ", ".join(x.description for x in known))
    if not isinstance(place, Path):
        return read_tfds_objects(place, order)
    if not place.is_dir():
        # COCO's file may have any name.
        return next((x.read for x in known if x.has_name(place.name)), read_coco_splits)(place)
    return first_fitting([x.read for x in known], place)
