"""Finds the annotation files in a folder, and the images that an annotation file names."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from echo_bench.data.detection.coco_json import CocoFile, NotCoco, read_coco
from echo_bench.data.images.folders import visible
from echo_bench.data.images.labelled import split_called
from echo_bench.errors import InputError

# The official archives hold these beside the files of boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_YEAR = re.compile(r"20\d\d")
_IMAGE_FOLDER = re.compile(r"im(a?g)|photo|pic|frame|data|default", re.IGNORECASE)
_SAMPLE = 20
# More unnamed files than this are one to an image, as some labelling tools write them.
_MOST_UNNAMED = 20


def find_annotations(place: Path) -> tuple[dict[str, CocoFile], list[str]]:
    """The `train` file, the `validation` file if there is one, and notes. No test file is opened.

    `place` is one JSON file, or a folder with such files in it or one level down. A file's split
    is in its name, or else in its folder's.
    """
    if not place.is_dir():
        if (split_in(place.stem) or split_called(place.parent.name)) == "test":
            raise InputError(
                f"{place} is named as a test split, which is never used for tuning. Give the "
                "training file or its folder, or rename this one."
            )
        return {"train": read_coco(place)}, []
    by_split: dict[str | None, list[Path]] = {}
    entries = visible(place)
    for path in (*entries, *_inside(x for x in entries if x.is_dir())):
        if path.suffix.lower() == ".json" and not path.name.startswith(_OTHER_TASKS):
            folder = "" if path.parent == place else path.parent.name
            by_split.setdefault(split_in(path.stem) or split_in(folder), []).append(path)
    unnamed = by_split.get(None, [])
    candidates = {
        "train": by_split.get("train") or (unnamed if len(unnamed) <= _MOST_UNNAMED else []),
        "validation": by_split.get("validation", []),
    }
    notes: list[str] = []
    files = {
        split: _only_one(_newest(paths, notes), split)
        for split, paths in candidates.items()
        if paths
    }
    if "train" not in files:
        raise InputError(
            f"{place} holds no COCO annotations to train on. Give a folder with a file such as "
            "annotations/instances_train2017.json, one COCO JSON file, or a TFDS folder or name."
        )
    return files, notes


def find_images(file: CocoFile, split: str) -> list[Path]:
    """Where each entry's image is, or would be.

    The images are in the JSON file's folder, in the one above, or up to two levels below either,
    in folders named after images or after the split.
    """
    names = [entry.file_name for entry in file.entries]
    sample = names[:: max(1, len(names) // _SAMPLE)]
    folders = _folders(file.path.absolute().parent, split_in(file.path.stem) or split)
    # Tools also write whole paths of the machine that they ran on.
    ways = [(folder, bare) for bare in (False, True) for folder in folders]
    hits = [sum(_is_file(_locate(*way, name)) for name in sample) for way in ways]
    if not max(hits):
        raise InputError(
            f"Cannot find the images of {file.path}, such as {names[0]}. Put them beside it, or "
            "in a folder called `images` beside it or beside its folder."
        )
    return [_locate(*ways[hits.index(max(hits))], name) for name in names]


def split_in(name: str) -> str | None:
    """The split that a name such as `instances_val2017` speaks of."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {split_called(word) for word in words}
    # COCO calls one of its test splits `test-dev`.
    return next((split for split in ("train", "test", "validation") if split in splits), None)


def _newest(paths: list[Path], notes: list[str]) -> list[Path]:
    if len(paths) > 1 and len({_YEAR.sub("", str(path)) for path in paths}) == 1:
        notes.append(f"Of several years' annotations, {max(paths).name} is used.")
        return [max(paths)]
    return paths


def _only_one(paths: Sequence[Path], split: str) -> CocoFile:
    files, errors = [], []
    for path in paths:
        try:
            files.append(read_coco(path))
        except NotCoco as error:
            errors.append(error)
        if len(files) > 1:
            raise InputError(
                f"Both {files[0].path} and {path} could be the {split} split. Move one away, or "
                "give --data the one file to train on."
            )
    if not files:
        raise errors[0]
    return files[0]


def _folders(own: Path, split: str) -> list[Path]:
    """Where the images of a file in `own` may be, the likeliest first.

    Splits may number their images alike, so folders named after this split come early, and no
    other split's are offered.
    """
    first = [x for x in _inside([own, own.parent]) if _may_hold(x, split)]
    second = [x for x in _inside(first) if _may_hold(x, split)]
    folders = dict.fromkeys([own, *first, *second, own.parent])
    return sorted(folders, key=lambda folder: folder != own and split_in(folder.name) != split)


def _inside(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        with suppress(InputError):  # A folder nearby, such as lost+found, may be closed to us.
            yield from visible(folder)


def _may_hold(path: Path, split: str) -> bool:
    if path.suffix:  # Spares a look at each of 100,000 images.
        return False
    named = split_in(path.name)
    return (named == split if named else bool(_IMAGE_FOLDER.search(path.name))) and path.is_dir()


def _locate(folder: Path, bare: bool, name: str) -> Path:
    name = PurePosixPath(name).name if bare else name
    if name.isascii():
        return folder / name
    # macOS writes accents apart from their letters, and other systems do not.
    forms = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    return next((folder / form for form in forms if _is_file(folder / form)), folder / name)


def _is_file(path: Path) -> bool:
    with suppress(OSError):  # Such as a name that is too long.
        return path.is_file()
    return False
