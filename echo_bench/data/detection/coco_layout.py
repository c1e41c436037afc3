"""Finds the annotation files in a folder, and the images that an annotation file names."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from echo_bench.data.detection.coco_json import CocoFile, NotCoco, read_coco
from echo_bench.data.listing import composed, contents
from echo_bench.data.mirror import files_below, mirror
from echo_bench.data.split_names import IGNORE_NAMES, SKIP, Named, Sign, named, option_for, split_in
from echo_bench.data.summary import not_read
from echo_bench.errors import InputError
from echo_bench.file_kinds import other_kind_among
from echo_bench.storage.bucket import BucketPath

# The official archives hold these beside the files of boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_YEAR = re.compile(r"20\d\d")
_IMAGE_FOLDER = re.compile(r"im(a?g)|photo|pic|frame|data|default", re.IGNORECASE)
# More unnamed files than this are one to an image, as some labelling tools write them.
_MOST_UNNAMED = 20


def find_annotations(place: Path) -> tuple[dict[str, CocoFile], list[str]]:
    """The `train` file, the `validation` file if there is one, and notes. No test file is opened.

    `place` is one JSON file, or a folder with such files in it or one level down. A file's split
    is in its name, or else in its folder's.
    """
    if not place.is_dir():
        around = (x := named(place.parent.name)) and x.sign >= Sign.ALONE and x.split
        if (split_in(place.stem) or around) == "test":
            raise InputError(
                f"{place} is named as a test split, which is never used for tuning. Give the "
                f"training file or its folder, or add --set splits={IGNORE_NAMES}."
            )
        return {"train": read_coco(place)}, []
    names: dict[Path, Named | None] = {}
    entries = contents(place)
    for path in (*entries, *_inside(x for x in entries if x.is_dir())):
        if is_json(path.name) and not path.name.startswith(_OTHER_TASKS):
            own, around = named(path.stem), named("" if path.parent == place else path.parent.name)
            names[path] = around if around and around.sign == Sign.CHOSEN else own or around
    unnamed = [path for path, x in names.items() if not x]
    candidates = {split: _named_as(names, split) for split in ("train", "validation")}
    if not candidates["train"] and len(unnamed) <= _MOST_UNNAMED:
        candidates["train"] = unnamed
    notes: list[str] = []
    files = {
        split: _only_one(_newest(paths, notes), split)
        for split, paths in candidates.items()
        if paths
    }
    if "train" not in files:
        raise NotCoco(
            f"{place} holds no COCO annotations to train on. Give a folder with a file such as "
            "annotations/instances_train2017.json, one COCO JSON file, a folder of Pascal VOC XML "
            f"or of YOLO text, or a TFDS folder or name.{other_kind_among(entries)}"
        )
    used = [file.path for file in files.values()]
    unused = [path.relative_to(place) for path in names if path not in used]
    return files, notes + not_read("Other JSON files", unused)


def find_images(file: CocoFile, split: str) -> list[Path]:
    """Where each entry's image is, or would be.

    They are in the first of `_folders` that has them all, or else in the one that lacks fewest.
    """
    names = [entry.file_name for entry in file.entries]
    folders = _folders(file.path.absolute().parent, split_in(file.path.stem) or split)
    # Tools also write whole paths of the machine that they ran on.
    ways = [(folder, x) for x in (names, list(map(_base_name, names))) for folder in folders]
    for way in ways:
        if all(map(os.path.isfile, _paths(*way))):
            return list(_paths(*way))
    paths = list(_paths(*max(ways, key=lambda way: sum(map(os.path.isfile, _paths(*way))))))
    if not any(map(os.path.isfile, paths)):
        raise InputError(
            f"Cannot find the images of {file.path}, such as {names[0]}. Put them beside it, or "
            "in a folder called `images` beside it or beside its folder."
        )
    return paths


def fetch_images(annotations: Path, home: BucketPath) -> None:
    """Copies the images, which are below the annotations' folder `home` or below the one above."""
    try:
        files, _ = find_annotations(annotations)
    except InputError:  # It is for another reader, or the COCO reader will say what is wrong.
        return
    names = {composed(_base_name(x.file_name)) for file in files.values() for x in file.entries}
    for folder in (home, home.parent):
        entries = files_below(folder)
        if images := {entry for entry in entries if composed(_base_name(entry.key)) in names}:
            mirror(folder, entries, images.__contains__)
            return


def is_json(name: str) -> bool:
    return name.lower().endswith(".json")


def _named_as(names: Mapping[Path, Named | None], split: str) -> list[Path]:
    """The files of a split: those that the user chose, or else those that name only it."""
    found = {path: x for path, x in names.items() if x and x.split == split}
    chosen = [path for path, x in found.items() if x.sign == Sign.CHOSEN]
    return chosen or [path for path, x in found.items() if not x.doubtful] or list(found)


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
                f"leave it out with {option_for('NAME', SKIP)}."
            )
    if not files:
        raise errors[0]
    return files[0]


def _folders(own: Path, split: str) -> list[Path]:
    """Where the images of a file in `own` may be, the likeliest first.

    That is `own`, the folder above, and up to two levels below either, in folders named after
    images or after the split. Splits may number their images alike, so this split's folders come
    early, and no other split's are offered.
    """
    first = [x for x in _inside([own, own.parent]) if _may_hold(x, split)]
    second = [x for x in _inside(first) if _may_hold(x, split)]
    folders = dict.fromkeys([own, *first, *second, own.parent])
    return sorted(folders, key=lambda folder: folder != own and split_in(folder.name) != split)


def _inside(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        with suppress(InputError):  # A folder nearby, such as lost+found, may be closed to us.
            yield from contents(folder)


def _may_hold(path: Path, split: str) -> bool:
    if path.suffix:  # Spares a look at each of 100,000 images.
        return False
    own = split_in(path.name)
    return (own == split if own else bool(_IMAGE_FOLDER.search(path.name))) and path.is_dir()


def _paths(folder: Path, names: list[str]) -> Iterator[Path]:
    for name in names:
        # macOS writes accents apart from their letters, and other systems do not.
        forms = () if name.isascii() else (name, composed(name), unicodedata.normalize("NFD", name))
        yield next(filter(os.path.isfile, (folder / form for form in forms)), folder / name)


def _base_name(name: str) -> str:
    return PurePosixPath(name).name
