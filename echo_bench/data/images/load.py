"""Image classification data from whatever `--data` names, by default a folder for each class."""

import copy
from collections.abc import Mapping
from contextlib import suppress

from echo_bench.data.dataset import Data
from echo_bench.data.formats import ImageFormat, formats
from echo_bench.data.images.decode import Square
from echo_bench.data.images.folders import Role, read_folders, roles
from echo_bench.data.images.in_records import labelled_records, labelled_tfds
from echo_bench.data.images.stored import ImageFiles, ImageSet, is_image
from echo_bench.data.intake import Intake
from echo_bench.data.listing import File
from echo_bench.data.records.files import DESCRIPTION, find_records
from echo_bench.data.split_names import SKIP, Names, option_for
from echo_bench.data.tfds.dataset import open_data
from echo_bench.errors import InputError, unknown
from echo_bench.text_files import EXCEL

_CROPS = ("centre", "whole")


def load_images(
    path: str | None,
    default_tfds_name: str | None,
    train_size: int,
    eval_size: int,
    *,
    eval_crop: float = 1.0,
    grey: bool = False,
    keep_decoded: bool = True,
    skip_unreadable: bool = False,
    splits: str | None = None,
    record_order: str = "index",
    crop: str = "centre",
) -> Data:
    """Examples with a square uint8 `image`, of shape (size, size, channels), and an int32 `label`.

    Args:
        path: Class folders, a table of images, NumPy, IDX or record files, or TFDS data.
        default_tfds_name: What to read when `path` is None.
        train_size: Each training image's central square is scaled to this many pixels a side.
        eval_size: The same for validation and test images.
        eval_crop: The share of the shorter side that those show, such as 224 / 256.
        grey: One channel instead of three.
        keep_decoded: Where all examples fit in 256 MB, decode them once and keep them in memory.
            Otherwise each read decodes.
        skip_unreadable: Leave out and count unreadable images, instead of refusing the data.
        splits: Settles what names mean, as in `extra:validation,old:skip` or `ignore_names`.
        record_order: How ArrayRecord is read: "index", "blocks", or by its size with "auto".
        crop: With "whole", a training image is squeezed into its square instead of being cut,
            and its first (width, height) is the example's `size`.
    """
    if min(train_size, eval_size) < 1 or not 0 < eval_crop <= 1:
        raise InputError(
            f"Image sizes must be at least 1 and the crop within (0, 1], not {train_size}, "
            f"{eval_size} and {eval_crop}."
        )
    if crop not in _CROPS:
        raise unknown("crop", crop, _CROPS)
    known = [each for each in formats(ImageFormat) if not each.boxes]
    kinds = ", ".join(["class folders of images", *(x.description for x in known), DESCRIPTION])
    intake = Intake(f"{kinds}, or TFDS data", "images", splits, skip_unreadable, EXCEL)
    if dataset := open_data(intake, path, default_tfds_name):
        found = labelled_tfds(intake, dataset, record_order)
    elif records := find_records(intake):
        found = labelled_records(intake, records)
    else:
        found = _in_files(intake, known)
    if len(found.classes) == 1:
        raise InputError(f"The data has only the class {found.classes[0]!r}. Give at least two.")
    training = Square(train_size, grey=grey, whole=crop == "whole")
    return found.as_data(intake, training, Square(eval_size, eval_crop, grey), keep_decoded)


def _in_files(intake: Intake, known: list[ImageFormat]) -> ImageSet:
    others = [file for file in intake.files if not is_image(file)]
    try:
        layout = roles(intake)
    except InputError as error:
        for each in known:
            if (own := list(filter(each.fits, others))) and (images := each.read(intake, own)):
                return images
        raise intake.nothing_found("" if intake.single else str(error)) from None
    for file in others:
        if file.has_suffix(".csv", ".tsv") and _says_otherwise(intake, file, layout):
            raise InputError(
                f"{file} gives the images other labels, splits or groups than their folders. Give "
                f"it as --data, or follow the folders with {option_for(file.base, SKIP)}."
            )
    return read_folders(intake, layout)


def _says_otherwise(intake: Intake, table: File, layout: Mapping[Names, Role]) -> bool:
    from echo_bench.data.images.listed import FORMAT

    # Trying the table must leave no note, and count no file as read.
    trial = copy.copy(intake)
    vars(trial).update({k: copy.copy(x) for k, x in vars(intake).items()})
    found, pairs = None, set[tuple[object, str]]()
    with suppress(InputError):  # It is no table of labels.
        found = FORMAT.read(trial, [table])
    for split, images in found.splits.items() if found else ():
        assert isinstance(images, ImageFiles)
        for file, label in zip(images.files, images.labels, strict=True):
            if role := layout.get(file.folder):
                pairs.add((label, file.folder[role.depth]))
                if split not in ("train", role.split):
                    return True
    if found and found.columns and all(x.split != "validation" for x in layout.values()):
        return True
    return any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))
