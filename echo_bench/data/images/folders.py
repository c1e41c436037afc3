"""Reads images from one folder per class, with or without train, val and test folders above."""

import os
from pathlib import Path

from echo_bench.data.cache import digest
from echo_bench.data.images.stored import ImageFiles, ImageSet
from echo_bench.data.listing import composed, subfolders, walk
from echo_bench.data.split_names import split_called, words
from echo_bench.errors import InputError

# HEIC and JPEG XL cannot be decoded. They are listed so that they are refused, and not overlooked.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)
_MOST_SPLIT_FOLDERS = 4
# A file's name from its class folder on, and the file.
_Found = tuple[str, os.DirEntry[str]]


def read_folders(root: Path) -> ImageSet:
    """Classes are the folders that hold images at any depth, in the order of their names."""
    folders = _split_folders(root)
    ignored: list[str] = []
    found = {
        split: _by_class(folder, [] if split == "test" else ignored)
        for split, folder in folders.items()
    }
    classes = sorted(found["train"])
    for split in sorted(found.keys() - {"test"}):
        if not found[split]:
            raise InputError(
                f"{folders[split]} has no class folders with images. Put each image in a folder "
                "named after its class, as in cats/1.jpg and dogs/2.jpg."
            )
    if extra := sorted(found.get("validation", {}).keys() - set(classes)):
        raise InputError(
            f"The class {extra[0]!r} is in {folders['validation']} but has no images in "
            f"{folders['train']}. Give both folders the same class names."
        )
    # A test folder is often unlabelled, and nothing depends on it.
    if not found.get("test") or found["test"].keys() - set(classes):
        found.pop("test", None)
    splits = {split: _in_order(by_class, classes) for split, by_class in found.items()}
    identity = (
        (split, name, size)
        for split in sorted(splits.keys() - {"test"})
        for name, (_, size, _) in zip(splits[split].names, splits[split].files, strict=True)
    )
    left_out = "Files outside class folders or without an image's extension are left out"
    notes = [f"{left_out}: {len(ignored):,}, such as {ignored[0]}."] if ignored else []
    return ImageSet(splits, classes, digest(identity, 16), notes)


def _split_folders(root: Path) -> dict[str, Path]:
    everything = subfolders(root)
    named = {folder: split for folder in everything if (split := split_called(folder.name))}
    # Names such as seg_train count only among a few folders: "test tube" may well be a class.
    loose = {folder: split for folder in everything if (split := split_called(*words(folder.name)))}
    if len(everything) <= _MOST_SPLIT_FOLDERS and len(set(loose.values())) > 1:
        named = named if "train" in named.values() else loose
    trains = [folder for folder, split in named.items() if split == "train"]
    # Among other folders, a `train` without class folders of its own holds pictures of trains.
    if not named or (len(named) < len(everything) and not any(map(subfolders, trains))):
        return {"train": root}
    if not trains:
        names = " and ".join(folder.name for folder in named)
        raise InputError(f"{root} has no train folder beside {names}. Add one.")
    folders: dict[str, Path] = {}
    for folder, split in named.items():
        if folders.setdefault(split, folder) != folder:
            raise InputError(
                f"Both {folders[split]} and {folder} could be the {split} split. Keep one."
            )
    # Unpacking train.zip into a folder of its own gives train/train.
    return {
        split: folder / folder.name if subfolders(folder) == [folder / folder.name] else folder
        for split, folder in folders.items()
    }


def _by_class(folder: Path, ignored: list[str]) -> dict[str, list[_Found]]:
    classes: dict[str, list[_Found]] = {}
    for name, entry in walk(folder.absolute()):
        top, inside, _ = composed(name).partition("/")
        is_image = name.lower().endswith(IMAGE_SUFFIXES)
        if inside and is_image:
            classes.setdefault(top, []).append((composed(name), entry))
        elif inside or is_image:
            ignored.append(entry.path)
    return classes


def _in_order(by_class: dict[str, list[_Found]], classes: list[str]) -> ImageFiles:
    names, files, labels = [], [], []
    for label, class_name in enumerate(classes):
        for name, entry in by_class.get(class_name, ()):
            # A broken link is kept, so that it is named as unreadable.
            status = entry.stat(follow_symlinks=entry.is_file())
            names.append(name)
            files.append((entry.path, status.st_size, status.st_mtime))
            labels.append(label)
    return ImageFiles(names, files, labels)
