"""Reads images and labels from pairs of NumPy's .npy files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from echo_bench.data.formats import ImageFormat, OtherFormat
from echo_bench.data.images.arrays import check_array_size, from_arrays
from echo_bench.data.images.numpy_files.npz import KINDS, paired, read_array
from echo_bench.data.images.stored import ImageSet
from echo_bench.data.listing import contents, nearby
from echo_bench.data.split_names import Named, Sign, named, words
from echo_bench.data.summary import listed, not_read
from echo_bench.errors import InputError


def is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


def read_npy(place: Path) -> ImageSet:
    """The arrays in a folder or one level down, or those beside one file.

    An array's split is the one in its own name, or else in its folder's, or else `train`.
    """
    root = place if place.is_dir() else place.parent
    paths = nearby(root) if place.is_dir() else contents(root)
    files = {x.relative_to(root).as_posix(): x for x in paths if is_npy(x.name)}
    kinds: dict[str, dict[str, Named]] = {"images": {}, "labels": {}}
    for name, path in files.items():
        # Of train_data_labels, the last word counts.
        if found := [KINDS[word] for word in words(path.stem) if word in KINDS]:
            split = named(path.stem) or named(Path(name).parent.name) or Named("train", Sign.ALONE)
            kinds[found[-1]][name] = replace(split, sign=max(split.sign, Sign.ALONE))
    if not any(kinds.values()):
        raise OtherFormat(
            f"Cannot tell the images and labels among {listed(list(files))} in {root}. Call them "
            "images.npy and labels.npy, or x_train.npy, y_train.npy, x_val.npy and y_val.npy."
        )
    used = paired(kinds, root)
    names = [name for pair in used.values() for name in pair]
    check_array_size(sum(files[name].stat().st_size for name in names), root)
    data = from_arrays({x: (_read(files[a]), _read(files[b])) for x, (a, b) in used.items()}, root)
    return replace(
        data,
        notes=(*data.notes, *not_read("Other arrays", [x for x in files if x not in names])),
        sources={split: listed(pair) for split, pair in used.items()},
    )


def _read(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return read_array(file, str(path))
    except InputError:
        raise
    except (EOFError, ValueError, MemoryError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not an .npy file ({error}). Copy it again, or save it "
            "with numpy.save."
        ) from error


FORMAT = ImageFormat("a pair of .npy files", is_npy, read_npy, beside_folders=False, last=True)
