"""Turns a gs:// or s3:// `--data` into what a workload's `data` function is given."""

from pathlib import Path, PurePosixPath

from echo_bench.data.coco_json import read_coco
from echo_bench.data.idx import is_idx, is_idx_name
from echo_bench.data.labelled import composed
from echo_bench.data.mirror import copy_of, files_below, mirror
from echo_bench.data.tfds_bucket import fetch_prepared, prepared_in_bucket
from echo_bench.errors import InputError
from echo_bench.store.bucket import BucketPath
from echo_bench.store.files import is_url


def local_data(path: str) -> str:
    """The path of an up-to-date local copy of what a URL names. Any other text comes back as it is.

    A URL also stays one where only `open_dataset` can use it: a TFDS data set that is read in
    place, or a folder of several, of which only one will be needed.
    """
    if not is_url(path):
        return path
    place = BucketPath.parse(path)
    if entry := place.entry():
        if entry.size or not place.is_dir():
            copy = mirror(place, [entry])
            _fetch_companions(place, copy)
            return str(copy)
    elif not place.is_dir():
        raise InputError(f"There is no file or folder at {place}. Check the path.")
    if prepared := prepared_in_bucket(place):
        if len(prepared) > 1 or fetch_prepared(prepared[0]).in_place:
            return str(place)
        return str(copy_of(prepared[0]))
    if not (entries := files_below(place)):
        raise InputError(f"{place} holds no files. Check the path.")
    return str(mirror(place, entries))


def _fetch_companions(file: BucketPath, copy: Path) -> None:
    """Some formats are named by one of their files."""
    if is_idx(copy):
        for other, is_folder in file.parent.children():
            if not is_folder and is_idx_name(other.name) and (entry := other.entry()):
                mirror(other, [entry])
    elif names := _image_names(copy):
        # Where the reader looks for them. What is not named stays in the bucket.
        for folder in (file.parent, file.parent.parent):
            entries = files_below(folder)
            images = {entry for entry in entries if _base_name(entry.key) in names}
            if images:
                mirror(folder, entries, images.__contains__)
                return


def _image_names(copy: Path) -> set[str]:
    if copy.suffix.lower() != ".json":
        return set()
    try:
        return {_base_name(entry.file_name) for entry in read_coco(copy).entries}
    except InputError:  # It is for another reader, or the COCO reader will say what is wrong.
        return set()


def _base_name(name: str) -> str:
    return composed(PurePosixPath(name).name)
