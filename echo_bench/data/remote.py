"""Turns a URL in `--data` into what a workload's `data` function is given."""

from pathlib import Path, PurePosixPath

from echo_bench.data.cache import copy_limit
from echo_bench.data.detection.coco_layout import find_annotations
from echo_bench.data.images.folders import IMAGE_SUFFIXES
from echo_bench.data.images.idx import is_idx, is_idx_name
from echo_bench.data.images.labelled import composed
from echo_bench.data.mirror import copy_of, files_below, mirror
from echo_bench.data.tfds.bucket import fetch_prepared, prepared_in_bucket
from echo_bench.errors import InputError
from echo_bench.storage.bucket import WEB, BucketPath
from echo_bench.storage.client import Entry
from echo_bench.storage.files import is_url


def local_data(path: str) -> str:
    """The path of an up-to-date local copy of what a URL names. Any other text comes back as it is.

    A URL also stays one where the data is read in place: a large TFDS data set or a large folder
    of images. So does a folder of several TFDS data sets, of which only one will be needed.
    """
    if not is_url(path):
        return path
    place = BucketPath.parse(path)
    entry = place.entry()
    if entry and (entry.size or not place.is_dir()):
        return str(_fetch_file(place, entry))
    if prepared := prepared_in_bucket(place):
        if len(prepared) > 1 or fetch_prepared(prepared[0]).in_place:
            return str(place)
        return str(copy_of(prepared[0]))
    if not (entries := files_below(place)):
        listing = " A web server must list its folders." if place.scheme in WEB else ""
        raise InputError(f"There is no file or folder at {place}. Check the path.{listing}")
    if sum(entry.size for entry in entries) > copy_limit() and _are_images(entries):
        return str(place)
    copy = mirror(place, entries)
    if any(map(_is_json, copy.iterdir())):
        _fetch_named_images(copy, place)
    return str(copy)


def _fetch_file(file: BucketPath, entry: Entry) -> Path:
    """The file, and where it stands for a set of files, the others."""
    copy = mirror(file, [entry])
    if is_idx(copy):
        for other, is_folder in file.parent.children():
            if not is_folder and is_idx_name(other.name) and (found := other.entry()):
                mirror(other, [found])
    elif _is_json(copy):
        _fetch_named_images(copy, file.parent)
    return copy


def _fetch_named_images(annotations: Path, home: BucketPath) -> None:
    """COCO's images are below the folder of their annotations, `home`, or below the one above."""
    try:
        files, _ = find_annotations(annotations)
    except InputError:  # It is for another reader, or the COCO reader will say what is wrong.
        return
    names = {_base_name(entry.file_name) for file in files.values() for entry in file.entries}
    for folder in (home, home.parent):
        entries = files_below(folder)
        if images := {entry for entry in entries if _base_name(entry.key) in names}:
            mirror(folder, entries, images.__contains__)
            return


def _are_images(entries: list[Entry]) -> bool:
    """Whether these are class folders, as opposed to the images of annotations."""
    names = [entry.key.lower() for entry in entries]
    images = sum(name.endswith(IMAGE_SUFFIXES) for name in names)
    plain = not any(entry.gzipped for entry in entries)
    return plain and 2 * images > len(names) and not any(x.endswith(".json") for x in names)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _base_name(name: str) -> str:
    return composed(PurePosixPath(name).name)
