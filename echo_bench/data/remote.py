"""Turns a URL in `--data` into what a workload's `data` function is given."""

from echo_bench.data.images.decode import IMAGE_SUFFIXES
from echo_bench.data.listing import File
from echo_bench.data.mirror import copy_limit, copy_of, files_below, mirror
from echo_bench.data.records.files import are_records
from echo_bench.data.tfds.dataset import fetch_prepared, prepared_folders
from echo_bench.errors import InputError
from echo_bench.storage.bucket import WEB, BucketPath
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
    single = (entry := place.entry()) and (entry.size or not place.is_dir())
    if not single and (prepared := prepared_folders(place)):
        if len(prepared) > 1 or (fetched := fetch_prepared(prepared[0])).in_place:
            return str(place)
        return str(fetched.copy)
    if not (entries := [entry] if entry and single else files_below(place)):
        listing = " A web server must list its folders." if place.scheme in WEB else ""
        raise InputError(f"There is no file or folder at {place}. Check the path.{listing}")
    files = [File(entry.key, entry.key, entry.size) for entry in entries]
    stays = not any(x.gzipped for x in entries) and (are_records(files) or _are_images(files))
    if stays and sum(file.size for file in files) > copy_limit(copy_of(place)):
        return str(place)
    return str(mirror(place, entries))


def _are_images(files: list[File]) -> bool:
    """Whether these are mostly images, with no COCO file that would give their boxes."""
    others = [file for file in files if not file.has_suffix(*IMAGE_SUFFIXES)]
    labelled = any(file.has_suffix(".json") for file in others)
    return len(files) > 1 and 2 * len(others) < len(files) and not labelled
