"""Reads images from one folder per class, with any split folders above or inside them."""

import os
from collections.abc import Collection
from pathlib import Path

from echo_bench.data.cache import digest
from echo_bench.data.images.folder_layout import Folder, nesting_note, no_class_folders, roles
from echo_bench.data.images.stored import ImageFiles, ImageSet
from echo_bench.data.listing import composed, walk
from echo_bench.data.summary import listed, not_read
from echo_bench.errors import InputError

# HEIC and JPEG XL cannot be decoded. They are listed so that they are refused, and not overlooked.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
)
# A file's name from its class folder on, and the file.
_Found = tuple[str, os.DirEntry[str]]


def read_folders(root: Path) -> ImageSet:
    """Classes are the folders that hold images at any depth, in the order of their names."""
    files = [(composed(name).split("/"), entry) for name, entry in walk(root.absolute())]
    pictured = {tuple(parts[:-1]): None for parts, _ in files if _is_image(parts) and parts[1:]}
    layout = roles(root, list(pictured))
    depths = {folder[0]: role.depth for folder, role in layout.items() if role.split != "test"}
    found: dict[str, dict[str, list[_Found]]] = {}
    ignored = []
    for parts, entry in files:
        role = layout.get(tuple(parts[:-1]))
        if role and _is_image(parts) and len(parts) > role.depth + 1:
            by_class = found.setdefault(role.split, {})
            by_class.setdefault(parts[role.depth], []).append(
                ("/".join(parts[role.depth :]), entry)
            )
        elif parts[0] in depths or len(parts) == 1:
            inside = len(parts) > depths.get(parts[0], 0) + 1
            ignored += [entry.path] if inside or _is_image(parts) else []
    if "train" not in found:
        raise no_class_folders(root)
    classes = sorted(found["train"])
    places = {split: {x: None for x in layout if layout[x].split == split} for split in found}
    sources = {split: listed(_shown(root, places[split], pictured)) for split in found}
    if extra := sorted(found.get("validation", {}).keys() - set(classes)):
        raise InputError(
            f"The class {extra[0]!r} is in {root / sources['validation']} but has no images in "
            f"{sources['train']}. Give both splits the same class names."
        )
    # A test folder is often unlabelled, and nothing depends on it.
    if found.get("test", {}).keys() - set(classes):
        del found["test"]
    unused = {x: None for x in pictured if x not in layout or layout[x].split not in found}
    splits = {split: _in_order(by_class, classes) for split, by_class in found.items()}
    identity = (
        (split, name, size)
        for split in sorted(splits.keys() - {"test"})
        for name, (_, size, _) in zip(splits[split].names, splits[split].files, strict=True)
    )
    left_out = "Files outside class folders or without an image's extension are left out"
    notes = [f"{left_out}: {len(ignored):,}, such as {ignored[0]}."] if ignored else []
    notes += not_read(
        "Folders that are no split with known classes", _shown(root, unused, pictured)
    )
    notes += nesting_note(layout)
    return ImageSet(splits, classes, digest(identity, 16), notes, sources)


def _is_image(parts: list[str]) -> bool:
    return parts[-1].lower().endswith(IMAGE_SUFFIXES)


def _shown(root: Path, folders: Collection[Folder], everything: Collection[Folder]) -> list[str]:
    """The outermost folders that hold `folders` and no others."""
    shared = {x[:length] for x in everything if x not in folders for length in range(len(x) + 1)}
    outermost = (
        next((x[:length] for length in range(len(x)) if x[:length] not in shared), x)
        for x in folders
    )
    return [f"{'/'.join(x) or root.absolute().name}/" for x in dict.fromkeys(outermost)]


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
