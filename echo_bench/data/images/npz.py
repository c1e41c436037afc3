"""Reads images and labels from NumPy's .npz archives."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from echo_bench.data.formats import ImageFormat
from echo_bench.data.images.arrays import check_array_size, from_arrays
from echo_bench.data.images.stored import ImageSet
from echo_bench.data.listing import contents
from echo_bench.data.split_names import split_called, words
from echo_bench.errors import InputError

_KINDS = {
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
    splits: dict[str, dict[str, np.ndarray]] = {}
    for file in files:
        default = split_called(*words(file.stem)) if len(files) > 1 else None
        for (split, kind), values in _read(file, default or "train").items():
            if kind in splits.setdefault(split, {}):
                raise InputError(
                    f"More than one file in {path} holds {split} {kind}. Give --data one file."
                )
            splits[split][kind] = values
    for split, arrays in splits.items():
        if split != "test" and (missing := {"images", "labels"} - set(arrays)):
            raise InputError(f"{path} has no {missing.pop()} for its {split} split. Add them.")
    pairs = {name: (x["images"], x["labels"]) for name, x in splits.items() if len(x) == 2}
    return from_arrays(pairs, path)


def _read(path: Path, default: str) -> dict[tuple[str, str], np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive, path, default)
            check_array_size(sum(member.file_size for member in members.values()), path)
            return {role: _array(archive, member, path) for role, member in members.items()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not an .npz archive ({error}). "
            "Copy it again, or save it with numpy.savez."
        ) from error


def _members(
    archive: zipfile.ZipFile, path: Path, default: str
) -> dict[tuple[str, str], zipfile.ZipInfo]:
    named = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    roles: dict[tuple[str, str], str] = {}
    for name in named:
        rest = "_".join(word for word in words(name) if not split_called(word))
        if kind := _KINDS.get(rest) or _UNNAMED.get(name):
            role = (split_called(*words(name)) or default, kind)
            if roles.setdefault(role, name) != name:
                raise InputError(
                    f"Both {roles[role]!r} and {name!r} in {path} could be the {kind}. Keep one."
                )
    if not roles or "arr_2" in named:
        raise InputError(
            f"Cannot tell the images and labels among the arrays of {path}: "
            f"{', '.join(list(named)[:10]) or 'none'}. Name them images and labels, or x_train, "
            "y_train, x_val and y_val."
        )
    return {role: named[name] for role, name in roles.items()}


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> np.ndarray:
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"{member.filename} in {path} holds Python objects, and loading those can run "
                "code. Save images of one size as numbers, and labels as numbers or `astype(str)`."
            ) from error


# Beside class folders, an archive is more likely someone's saved features than the data.
FORMAT = ImageFormat("an .npz file", is_npz, read_npz, beside_folders=False)
