"""Object detection data from whatever `--data` names."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from echo_bench.data.batch import Batch
from echo_bench.data.dataset import Data, hold_out, hold_out_by_name, hold_out_note
from echo_bench.data.detection.coco import read_coco_splits
from echo_bench.data.detection.objects import Annotated, Scenes
from echo_bench.data.detection.tfds_objects import read_tfds_objects
from echo_bench.data.images.decode import Square
from echo_bench.data.images.load import MAX_KEPT_BYTES
from echo_bench.data.images.pixels import Decoded, scan, streamed_twin
from echo_bench.data.splits import Indexable
from echo_bench.data.streamed import streamed_source
from echo_bench.data.tfds.dataset import is_tfds, open_dataset
from echo_bench.errors import InputError


@dataclass(frozen=True)
class Examples:
    """An indexable source that decodes on each read, and squeezes whole images into a square."""

    scenes: Scenes
    indices: np.ndarray
    side: int

    def __len__(self) -> int:
        return len(self.indices)

    def stored(self, index: int) -> object:
        """Reads an example without decoding it."""
        return self.scenes.stored(int(self.indices[index]))

    def __getitem__(self, index: int) -> Batch:
        image, objects = self.scenes.read(int(self.indices[index]), self.side)
        return {
            "image": np.asarray(image.resize((self.side, self.side), Image.Resampling.BILINEAR)),
            "size": np.array(image.info["full_size"], np.int32),
            **objects.padded(self.scenes.most_objects),
        }


def load_detection(
    path: str | None,
    default_tfds_name: str | None,
    train_size: int,
    eval_size: int,
    *,
    skip_unreadable: bool = False,
    fingerprint: str = "",
) -> Data:
    """Examples with a square uint8 `image`, its first (width, height) as `size`, and its objects.

    Those are `boxes`, `labels`, `crowd` and `areas` as in `Objects`, padded with the label -1.
    Data that fits in 256 MB is decoded once and kept in memory. No test split is read.

    Args:
        path: A COCO JSON file, a folder with such files, or a TFDS folder or name.
        default_tfds_name: What to read when `path` is None.
        train_size: The side of a training image, before augmentation.
        eval_size: The side of a validation image.
        skip_unreadable: Leave out and count unreadable images, instead of refusing the data.
        fingerprint: Stands for anything else that results depend on, such as initial weights.
    """
    if min(train_size, eval_size) < 1:
        raise InputError(f"Image sizes must be at least 1, not {train_size} and {eval_size}.")
    found = _read(path, default_tfds_name)
    splits, notes = _splits(found, train_size, eval_size)
    skipped: list[str] = []
    # A first pass over a large bucket would hold up every new machine of a cluster.
    if skip_unreadable or "://" not in str(path):
        for name, examples in splits.items():
            splits[name], unreadable = _readable(examples, skip_unreadable)
            skipped += unreadable
    for name, examples in splits.items():
        if not len(examples):
            raise InputError(f"{path} has no readable {name} image. Add images.")
    if skipped:
        shown = ", ".join(skipped[:3]) + (", ..." if len(skipped) > 3 else "")
        notes.append(f"Unreadable images skipped: {len(skipped):,} ({shown}).")
    keep = sum(3 * len(x) * x.side**2 for x in splits.values()) <= MAX_KEPT_BYTES
    train, validation = (_in_memory(x) if keep else x for x in splits.values())
    if (
        isinstance(validation, dict)
        and not (~validation["crowd"] & (validation["labels"] >= 0)).any()
    ):
        raise InputError(
            f"The validation images of {path} hold no objects to detect. Give a validation split "
            "with boxes that have an area and are not crowds."
        )
    remote = streamed_twin(found.train)
    streamed = remote and dataclasses.replace(splits["training"], scenes=remote)
    return Data(
        train=train,
        streamed=streamed and streamed_source(streamed, train),
        validation=validation,
        classes=tuple(found.classes),
        notes=(*found.notes, *notes),
        fingerprint=found.fingerprint + fingerprint,
    )


def _read(path: str | None, default: str | None) -> Annotated:
    if path is None and default:
        return read_tfds_objects(open_dataset(f"tfds:{default}"))
    if not path:
        raise InputError(
            "This workload needs --data: a COCO JSON file, a folder with such files and their "
            "images, or a TFDS folder or name."
        )
    if is_tfds(path):
        return read_tfds_objects(open_dataset(path, default))
    place = Path(path).expanduser()
    if not place.exists():
        raise InputError(f"There is no file or folder at {path}. Check the path.")
    return read_coco_splits(place)


def _splits(
    found: Annotated, train_size: int, eval_size: int
) -> tuple[dict[str, Examples], list[str]]:
    count, notes = len(found.train), []
    if found.validation is not None:
        scenes, kept, held = found.validation, np.arange(count), np.arange(len(found.validation))
    else:
        scenes = found.train
        kept, held = hold_out_by_name(found.names) if found.names else hold_out(count)
        notes.append(hold_out_note(len(held), count, "training images"))
    train, validation = Examples(found.train, kept, train_size), Examples(scenes, held, eval_size)
    return {"training": train, "validation": validation}, notes


@dataclass(frozen=True)
class _Unlabelled:
    """Scenes as `scan` takes them."""

    scenes: Scenes

    def __len__(self) -> int:
        return len(self.scenes)

    def read(self, index: int, at_least: int) -> tuple[Image.Image, int]:
        return self.scenes.read(index, at_least)[0], 0

    def stamp(self) -> str:
        return self.scenes.stamp()


def _readable(examples: Examples, skip: bool) -> tuple[Examples, list[str]]:
    source = Decoded(_Unlabelled(examples.scenes), examples.indices, Square(1))
    readable, skipped = scan(source, keep=False, skip_unreadable=skip)
    assert isinstance(readable, Decoded)
    return dataclasses.replace(examples, indices=readable.indices), skipped


def _in_memory(examples: Examples) -> Batch:
    chunks = list(Indexable(examples).one_pass(256, min(os.cpu_count() or 1, 16)))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
