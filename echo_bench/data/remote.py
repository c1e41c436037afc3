"""Turns a URL in `--data` into what a workload's `data` function is given."""

from echo_bench.data.cache import copy_limit
from echo_bench.data.formats import ImageFormat, formats
from echo_bench.data.images.folders import IMAGE_SUFFIXES
from echo_bench.data.mirror import copy_of, files_below, mirror
from echo_bench.data.records.finding import are_records
from echo_bench.data.tfds.folders import fetch_prepared, prepared_folders
from echo_bench.errors import InputError
from echo_bench.storage.bucket import WEB, BucketPath
from echo_bench.storage.client import Entry
from echo_bench.storage.files import is_url


def local_data(path: str) -> str:
    """The path of an up-to-date local copy of what a URL names. Any other text comes back as it is.

    A URL also stays one where the data is read in place: a TFDS data set, record files or a folder
    of images that is too large to copy. So does a folder of several TFDS data sets, of which only
    one will be needed.
    """
    if not is_url(path):
        return path
    place = BucketPath.parse(path)
    entry = place.entry()
    if entry and (entry.size or not place.is_dir()):
        return _copy(place, [entry])
    if prepared := prepared_folders(place):
        if len(prepared) > 1 or (fetched := fetch_prepared(prepared[0])).in_place:
            return str(place)
        return str(fetched.copy)
    if not (entries := files_below(place)):
        listing = " A web server must list its folders." if place.scheme in WEB else ""
        raise InputError(f"There is no file or folder at {place}. Check the path.{listing}")
    return _copy(place, entries)


def _copy(place: BucketPath, entries: list[Entry]) -> str:
    """Copies a file or folder and any other files that its format needs, unless it can stay."""
    sizes = [(entry.key, entry.size) for entry in entries]
    in_place = are_records(sizes) or _are_class_folders(entries)
    if in_place and sum(size for _, size in sizes) > copy_limit(copy_of(place)):
        return str(place)
    copy = mirror(place, entries)
    paths, home = (list(copy.iterdir()), place) if copy.is_dir() else ([copy], place.parent)
    for each in formats(ImageFormat):
        if each.fetch_rest and each.is_among(paths):
            each.fetch_rest(copy, home)
    return str(copy)


def _are_class_folders(entries: list[Entry]) -> bool:
    """Whether these are mostly images, with no file of a format that would give their labels."""
    names = [entry.key.rpartition("/")[2] for entry in entries]
    others = [name for name in names if not name.lower().endswith(IMAGE_SUFFIXES)]
    labelled = any(any(map(x.has_name, others)) for x in formats(ImageFormat) if x.beside_folders)
    mostly = len(names) > 1 and 2 * len(others) < len(names)
    return mostly and not labelled and not any(x.gzipped for x in entries)
