"""Image classification data from whatever `--data` names."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from echo_bench.data.dataset import Data
from echo_bench.data.formats import ImageFormat, OtherFormat, first_fitting, formats
from echo_bench.data.images.bit_depth import with_bits_in_use
from echo_bench.data.images.decode import Square, Squeezed
from echo_bench.data.images.examples import as_data, divide, fit_in_memory
from echo_bench.data.images.folders import read_folders
from echo_bench.data.images.in_records import ImageRecords, labelled_records
from echo_bench.data.images.stored import ImageSet
from echo_bench.data.images.tfds_images import read_tfds_images
from echo_bench.data.listing import contents, nearby, subfolders
from echo_bench.data.mirror import outline
from echo_bench.data.records.finding import DESCRIPTION, find_records
from echo_bench.data.split_names import Sign, choosing_splits, named
from echo_bench.data.summary import not_read
from echo_bench.data.tfds.dataset import find_data, is_prepared
from echo_bench.errors import InputError, unknown
from echo_bench.file_kinds import kind_of, other_kind_among
from echo_bench.storage.bucket import BucketPath
from echo_bench.storage.files import is_url

_CROPS = {"centre": Square, "whole": Squeezed}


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
    squares = _CROPS[crop](train_size, grey=grey), Square(eval_size, eval_crop, grey)
    where = str(path or default_tfds_name)
    with choosing_splits(splits):
        found = _read(path, default_tfds_name, record_order)
    if len(found.classes) == 1:
        raise InputError(
            f"{where} has only the class {', '.join(found.classes)!r}. Give at least two classes."
        )
    if isinstance(found, ImageRecords):
        return found.as_data(*squares, keep=keep_decoded, skip=skip_unreadable)
    found = with_bits_in_use(found)
    sources = divide(found, *squares)
    return as_data(found, sources, where, keep_decoded and fit_in_memory(sources), skip_unreadable)


def _read(path: str | None, default: str | None, order: str) -> ImageSet | ImageRecords:
    files = path and not is_prepared(path)
    if path and files and (records := find_records(path)):
        return labelled_records(records)
    if path and files and is_url(path):
        with outline(BucketPath.parse(path)) as folder:
            blank = _read_files(folder)
        return replace(blank, splits={name: x.streamed() or x for name, x in blank.splits.items()})
    found = find_data(path, default, _descriptions())
    return _read_files(found) if isinstance(found, Path) else read_tfds_images(found, order)


def _read_files(place: Path) -> ImageSet:
    try:
        return _read_folder(place) if place.is_dir() else _read_file(place)
    except OSError as error:
        cause = f"{error.filename or place}: {error.strerror or error}"
        raise InputError(f"Cannot read {cause}. Check its permissions.") from error


def _read_file(path: Path) -> ImageSet:
    if found := next((x for x in _formats() if x.has_name(path.name)), None):
        return found.read(path)
    kind = f", which is {kind}," if (kind := kind_of(path)) else ""
    raise InputError(f"Cannot read {path}{kind} as data. Unpack it, or give {_descriptions()}.")


def _read_folder(place: Path) -> ImageSet:
    if found := _format_of(place := _unwrapped(outer := place)):
        return found.read(place)
    try:
        folders: ImageSet | InputError = read_folders(place)
    except InputError as error:
        folders = error
    if isinstance(folders, ImageSet) and len(folders.classes) > 1:
        beside = [x.name for x in contents(outer) if _last_formats([x])]
        what = "Unless they are given as --data, tables and arrays beside class folders"
        return replace(folders, notes=[*folders.notes, *not_read(what, beside)])
    for each in dict.fromkeys([outer, place]):
        if readers := [x.read for x in _last_formats(nearby(each))]:
            with suppress(OtherFormat):
                return first_fitting(readers, each)
    if isinstance(folders, InputError):
        raise InputError(f"{folders}{other_kind_among(contents(place))}") from folders
    return folders


def _unwrapped(place: Path, depth: int = 3) -> Path:
    """Unpacking an archive wraps the data in one more folder."""
    inner = subfolders(place)
    if not depth or len(inner) != 1 or _format_of(place):
        return place
    is_split = (x := named(inner[0].name)) and x.sign >= Sign.ALONE
    wraps = not is_split and (subfolders(inner[0]) or _format_of(inner[0]))
    return _unwrapped(inner[0], depth - 1) if wraps else place


def _formats() -> list[ImageFormat]:
    return [x for x in formats(ImageFormat) if not x.boxes]


def _format_of(place: Path) -> ImageFormat | None:
    paths = contents(place)
    return next((x for x in _formats() if not x.last and x.is_among(paths)), None)


def _last_formats(files: list[Path]) -> list[ImageFormat]:
    return [x for x in _formats() if x.last and any(x.has_name(path.name) for path in files)]


def _descriptions() -> str:
    others = [x.description for x in _formats()]
    return ", ".join(["class folders of images", *others, DESCRIPTION])
