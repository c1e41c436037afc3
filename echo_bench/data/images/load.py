"""Image classification data from whatever `--data` names."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.data.dataset import Data, hold_out, hold_out_by_name, hold_out_note
from echo_bench.data.images.decode import Square
from echo_bench.data.images.folders import ImageFiles, read_folders, visible
from echo_bench.data.images.idx import block_size, holds_as_is, is_idx, read_idx_splits
from echo_bench.data.images.labelled import ImageArrays, Labelled, split_called
from echo_bench.data.images.npz import is_npz, read_npz_splits
from echo_bench.data.images.pixels import Decoded, scan, streamed_twin
from echo_bench.data.images.tfds_images import read_tfds_splits
from echo_bench.data.mirror import outline
from echo_bench.data.splits import InBlocks, Split
from echo_bench.data.streamed import streamed_rows, streamed_source
from echo_bench.data.tfds.bucket import prepared_in_bucket
from echo_bench.data.tfds.dataset import is_tfds, open_dataset
from echo_bench.errors import InputError
from echo_bench.storage.bucket import BucketPath
from echo_bench.storage.files import is_url

MAX_KEPT_BYTES = 256_000_000
_FORMATS = "class folders of images, an .npz file, IDX files, or a TFDS folder or name"
_TEST_NOTE = "The test split is never used for tuning."


def load_images(
    path: str | None,
    default_tfds_name: str | None,
    train_size: int,
    eval_size: int,
    *,
    eval_crop: float = 1.0,
    grey: bool = False,
    keep_decoded: bool = True,
    skip_unreadable: bool = False,
) -> Data:
    """Examples with a square uint8 `image`, of shape (size, size, channels), and an int32 `label`.

    Args:
        path: Class folders, an .npz file, IDX files, or a TFDS folder or name.
        default_tfds_name: What to read when `path` is None.
        train_size: Each training image's central square is scaled to this many pixels a side.
        eval_size: The same for validation and test images.
        eval_crop: The share of the shorter side that those show, such as 224 / 256.
        grey: One channel instead of three.
        keep_decoded: Where all examples fit in 256 MB, decode them once and keep them in memory.
            Otherwise each read decodes.
        skip_unreadable: Leave out and count unreadable images, instead of refusing the data.
    """
    if min(train_size, eval_size) < 1 or not 0 < eval_crop <= 1:
        raise InputError(
            f"Image sizes must be at least 1 and the crop within (0, 1], not {train_size}, "
            f"{eval_size} and {eval_crop}."
        )
    where = path if path is not None else default_tfds_name
    found = _read(path, default_tfds_name)
    if len(found.classes) < 2:
        raise InputError(
            f"{where} has only the class {', '.join(found.classes)!r}. Give at least two classes."
        )
    squares = Square(train_size, grey=grey), Square(eval_size, eval_crop, grey)
    train, validation, test, notes = _sources(found, *squares)
    size = sum(len(source) * math.prod(source.square.shape) for source in (train, validation))
    keep = keep_decoded and size <= MAX_KEPT_BYTES
    splits, skipped = [], []
    for name, source in (("training", train), ("validation", validation)):
        # A first pass over a large bucket would hold up every new machine of a cluster.
        checked = keep or skip_unreadable or "://" not in str(path)
        split, names = _examples(source, keep, skip_unreadable) if checked else (source, [])
        if len(names) == len(source):
            raise InputError(f"{where} has no readable {name} image. Add images.")
        splits.append(split)
        skipped += names
    if skipped:
        shown = ", ".join(skipped[:3]) + (", ..." if len(skipped) > 3 else "")
        notes.append(f"Unreadable images skipped: {len(skipped):,} ({shown}).")
    local, streamed = _with_stream(train, splits[0], bool(skipped))
    return Data(
        train=local,
        streamed=streamed,
        validation=splits[1],
        test=test,
        classes=tuple(found.classes),
        notes=(*found.notes, *notes),
        fingerprint=found.fingerprint,
    )


def _read(path: str | None, default: str | None) -> Labelled:
    if path is None and default:
        return read_tfds_splits(open_dataset(f"tfds:{default}"))
    if not path:
        raise InputError(f"This workload needs --data: {_FORMATS}.")
    if is_url(path) and not prepared_in_bucket(BucketPath.parse(path)):
        with outline(BucketPath.parse(path)) as folder:
            blank = _read_files(folder)
        return replace(blank, splits={name: streamed_twin(x) for name, x in blank.splits.items()})
    if is_tfds(path):
        return read_tfds_splits(open_dataset(path, default))
    place = Path(path).expanduser()
    if not place.exists():
        raise InputError(f"There is no file or folder at {path}. Check the path.")
    return _read_files(place)


def _read_files(place: Path, depth: int = 3) -> Labelled:
    entries = visible(place) if place.is_dir() else [place]
    folders = [entry for entry in entries if entry.is_dir()]
    if any(map(is_idx, entries)):
        return read_idx_splits(place)
    # Beside class folders, an archive is more likely someone's saved features than the data.
    if len(folders) < 2 and any(map(is_npz, entries)):
        return read_npz_splits(place)
    if not place.is_dir():
        raise InputError(f"Cannot read {place} as data. Give {_FORMATS}. Unpack an archive first.")
    # Unpacking an archive wraps the data in one more folder.
    inner = visible(folders[0]) if len(folders) == 1 and not split_called(folders[0].name) else []
    if depth and any(entry.is_dir() or is_idx(entry) or is_npz(entry) for entry in inner):
        return _read_files(folders[0], depth - 1)
    return read_folders(place)


def _sources(
    found: Labelled, for_training: Square, for_evaluation: Square
) -> tuple[Decoded, Decoded, Decoded | None, list[str]]:
    whole = {
        name: Decoded(images, np.arange(len(images)), for_evaluation)
        for name, images in found.splits.items()
    }
    images, test = found.splits["train"], whole.get("test")
    if "validation" in whole:
        return Decoded(images, np.arange(len(images)), for_training), whole["validation"], test, []
    if isinstance(images, ImageFiles):
        kept, held = hold_out_by_name(images.names)
    else:
        kept, held = hold_out(len(images))
    note = hold_out_note(len(held), len(images), "training images")
    notes = [note if test is None else f"{note} {_TEST_NOTE}"]
    return Decoded(images, kept, for_training), Decoded(images, held, for_evaluation), test, notes


def _with_stream(source: Decoded, split: Any, skipped: bool) -> tuple[Any, Split | None]:
    """The training split, and the same examples from the storage that they were copied from."""
    images = source.images
    if isinstance(images, ImageArrays) and images.file and isinstance(split, dict):
        blocks = InBlocks(split, block_size(split["label"]))
        unscaled = images.images.shape[1:] == source.square.shape
        as_is = unscaled and holds_as_is(images.file, images.images)
        return blocks, streamed_rows(images.file, source.indices, blocks) if as_is else None
    if not (remote := streamed_twin(images)):
        return split, None
    readable = scan(source, keep=False, skip_unreadable=True)[0] if skipped else source
    assert isinstance(readable, Decoded)
    return split, streamed_source(replace(readable, images=remote), split)


def _examples(source: Decoded, keep: bool, skip_unreadable: bool) -> tuple[Any, list[str]]:
    images, square = source.images, source.square
    if isinstance(images, ImageArrays):
        if images.images.shape[1:] == square.shape and square.crop == 1:
            rows = source.indices
            return {"image": images.images[rows], "label": images.labels[rows]}, []
        if not keep:
            return source, []
    return scan(source, keep=keep, skip_unreadable=skip_unreadable)
