"""Reads images from one folder per class, with or without train, val and test folders above."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import Image

from echo_bench.data.images.decode import open_image
from echo_bench.data.images.labelled import Labelled, composed, split_called, split_in, stamp_files
from echo_bench.data.origins import fetch, origin_of
from echo_bench.errors import InputError

# HEIC and JPEG XL cannot be decoded. They are listed so that they are refused, and not overlooked.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)
_MOST_SPLIT_FOLDERS = 4
_STRAYS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
# A file's name from its class folder on, and the file.
_Found = tuple[str, os.DirEntry[str]]


@dataclass
class ImageFiles:
    """The files of one split. `names` start at the class folder and are the same on any system."""

    names: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    files: list[tuple[str, int, float]] = field(default_factory=list)
    remote: bool = False

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int, at_least: int) -> tuple[Image.Image, int]:
        path = self.files[index][0]
        name = self.names[index] if self.remote else path
        return open_image(fetch(path) if self.remote else path, name, at_least), self.labels[index]

    def stored(self, index: int) -> bytes:
        path = self.files[index][0]
        return fetch(path) if self.remote else Path(path).read_bytes()

    def streamed(self) -> "ImageFiles | None":
        return replace(self, remote=True) if origin_of(self.files[0][0]) else None

    def stamp(self) -> str:
        return stamp_files(self.files) + hashlib.sha256(repr(self.labels).encode()).hexdigest()


def visible(folder: Path) -> list[Path]:
    """A folder's entries, without those that systems and tools leave behind."""
    return [Path(entry.path) for entry in _entries(str(folder))]


def read_folders(root: Path) -> Labelled:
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
    digest = hashlib.sha256()
    for split in sorted(splits.keys() - {"test"}):
        for name, (_, size, _) in zip(splits[split].names, splits[split].files, strict=True):
            digest.update(repr((split, name, size)).encode())
    return Labelled(splits, classes, digest.hexdigest()[:16], _ignored_note(ignored))


def _ignored_note(paths: list[str]) -> list[str]:
    if not paths:
        return []
    return [
        "Files outside class folders or without an image's extension are left out: "
        f"{len(paths):,}, such as {paths[0]}."
    ]


def _split_folders(root: Path) -> dict[str, Path]:
    everything = _subfolders(root)
    named = {folder: split for folder in everything if (split := split_called(folder.name))}
    # Names such as seg_train count only among a few folders: "test tube" may well be a class.
    loose = {folder: split for folder in everything if (split := split_in(folder.name))}
    if len(everything) <= _MOST_SPLIT_FOLDERS and len(set(loose.values())) > 1:
        named = named if "train" in named.values() else loose
    trains = [folder for folder, split in named.items() if split == "train"]
    # Among other folders, a `train` without class folders of its own holds pictures of trains.
    if not named or (len(named) < len(everything) and not any(map(_subfolders, trains))):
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
        split: folder / folder.name if _subfolders(folder) == [folder / folder.name] else folder
        for split, folder in folders.items()
    }


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(str(folder)) if entry.is_dir()]


def _by_class(folder: Path, ignored: list[str]) -> dict[str, list[_Found]]:
    classes: dict[str, list[_Found]] = {}
    for top in _entries(str(folder.absolute())):
        if not top.is_dir():
            ignored += [top.path] if top.name.lower().endswith(IMAGE_SUFFIXES) else []
            continue
        for name, entry in _walk(top.path, top.name, (os.path.realpath(folder),)):
            if entry.name.lower().endswith(IMAGE_SUFFIXES):
                classes.setdefault(composed(top.name), []).append((composed(name), entry))
            else:
                ignored.append(entry.path)
    return classes


def _walk(folder: str, name: str, above: tuple[str, ...]) -> Iterator[_Found]:
    if (real := os.path.realpath(folder)) in above:  # A link back to a folder on the way here.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, f"{name}/{entry.name}", (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield f"{name}/{entry.name}", entry


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if e.name[0] != "." and e.name.lower() not in _STRAYS]
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error
    return sorted(kept, key=lambda entry: composed(entry.name))


def _in_order(by_class: dict[str, list[_Found]], classes: list[str]) -> ImageFiles:
    images = ImageFiles()
    for label, class_name in enumerate(classes):
        for name, entry in by_class.get(class_name, ()):
            # A broken link is kept, so that it is named as unreadable.
            status = entry.stat(follow_symlinks=entry.is_file())
            images.names.append(name)
            images.labels.append(label)
            images.files.append((entry.path, status.st_size, status.st_mtime))
    return images
