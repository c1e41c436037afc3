"""Reads images and labels from NumPy's .npz archives."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from echo_bench.data.formats import ImageFormat
from echo_bench.data.images.arrays import check_array_size, from_arrays
from echo_bench.data.images.stored import ImageSet
from echo_bench.data.listing import contents
from echo_bench.data.split_names import SKIP, Named, Sign, named, one_for_each_split, words
from echo_bench.data.summary import listed, not_read
from echo_bench.errors import InputError

KINDS = {
    **dict.fromkeys(["x", "image", "images", "img", "imgs", "data", "input", "inputs"], "images"),
    **dict.fromkeys(["y", "label", "labels", "target", "targets"], "labels"),
}
_UNNAMED = {"arr_0": "images", "arr_1": "labels"}


def is_npz(name: str) -> bool:
    return name.lower().endswith(".npz")


def read_npz(path: Path) -> ImageSet:
    """The data set in one archive, or in a folder of them, such as train.npz and val.npz.

    An array's split is the one in its own name, or else in its file's name, or else `train`.
    """
    files = [x for x in contents(path) if is_npz(x.name) and x.is_file()]
    defaults = {file: named(file.stem) if len(files) > 1 else None for file in files}
    skipped = [file for file, x in defaults.items() if x and x.split == SKIP]
    everything: dict[str, tuple[Path, str]] = {}
    kinds: dict[str, dict[str, Named]] = {"images": {}, "labels": {}}
    for file in (file for file in files if file not in skipped):
        with _opened(file) as archive:
            members = {x.removesuffix(".npy"): x for x in archive.namelist()}
        roles = _roles(list(members), file, defaults[file])
        for name, member in members.items():
            shown = f"{name} in {file.name}" if len(files) > 1 else name
            everything[shown] = file, member
            if name in roles:
                kinds[roles[name][0]][shown] = roles[name][1]
    used = paired(kinds, path)
    arrays: dict[str, np.ndarray] = {}
    for file in files:
        own = {
            x: everything[x][1] for pair in used.values() for x in pair if everything[x][0] == file
        }
        arrays |= _read(file, own) if own else {}
    found = from_arrays({split: (arrays[x], arrays[y]) for split, (x, y) in used.items()}, path)
    unused = [*(x for x in everything if x not in arrays), *(file.name for file in skipped)]
    return replace(
        found,
        notes=(*found.notes, *not_read("Other arrays", unused)),
        sources={split: listed(pair) for split, pair in used.items()},
    )


def paired(kinds: dict[str, dict[str, Named]], place: Path) -> dict[str, tuple[str, str]]:
    """The names of each split's images and labels, among those of each kind."""
    images, labels = (one_for_each_split(kinds[kind], place) for kind in ("images", "labels"))
    for split in sorted(images.keys() ^ labels.keys()):
        if split != "test":
            missing = "labels" if split in images else "images"
            raise InputError(f"{place} has no {missing} for its {split} split. Add them.")
    return {split: (images[split], labels[split]) for split in images if split in labels}


def read_array(file: IO[bytes], name: str) -> np.ndarray:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(
            f"{name} holds Python objects, and loading those can run code. Save images of one "
            "size as numbers, and labels as numbers or `astype(str)`."
        ) from error


def _read(path: Path, members: dict[str, str]) -> dict[str, np.ndarray]:
    with _opened(path) as archive:
        entries = {name: archive.getinfo(member) for name, member in members.items()}
        check_array_size(sum(entry.file_size for entry in entries.values()), path)
        return {name: _array(archive, entry, path) for name, entry in entries.items()}


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not an .npz archive ({error}). "
            "Copy it again, or save it with numpy.savez."
        ) from error


def _roles(names: list[str], path: Path, default: Named | None) -> dict[str, tuple[str, Named]]:
    """Whether each array holds images or labels, and its split."""
    roles = {}
    for name in names:
        own = named(name)
        rest = "_".join(word for word in (own.rest if own else words(name)) if word != "set")
        if kind := KINDS.get(rest) or _UNNAMED.get(name):
            split = own or default or Named("train", Sign.AMONG_WORDS)
            # `x` is no less the training images than `x_train`, so neither may win in silence.
            roles[name] = (
                kind,
                split if split.sign == Sign.CHOSEN else Named(split.split, Sign.ALONE),
            )
    if not roles or "arr_2" in names:
        raise InputError(
            f"Cannot tell the images and labels among the arrays of {path}: "
            f"{', '.join(names[:10]) or 'none'}. Name them images and labels, or x_train, "
            "y_train, x_val and y_val."
        )
    return roles


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> np.ndarray:
    with archive.open(member) as file:
        return read_array(file, f"{member.filename} in {path}")


# Beside class folders, an archive is more likely someone's saved features than the data.
FORMAT = ImageFormat("an .npz file", is_npz, read_npz, beside_folders=False)
