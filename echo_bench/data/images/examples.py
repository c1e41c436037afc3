"""Turns stored images into `Data`, for classification and for detection alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from echo_bench.data.dataset import MAX_KEPT_BYTES, Data, hold_out, hold_out_by_name, hold_out_note
from echo_bench.data.images.arrays import ImageArrays
from echo_bench.data.images.decode import Square
from echo_bench.data.images.scan import scan
from echo_bench.data.images.stored import Decoded, ImageFiles, ImageSet
from echo_bench.errors import InputError


def divide(found: ImageSet, for_training: Square, for_evaluation: Square) -> list[Decoded]:
    """The training images and the validation images, which are held out if there are none."""
    train = found.splits["train"]
    if (validation := found.splits.get("validation")) is not None:
        kept, held = np.arange(len(train)), np.arange(len(validation))
    else:
        validation = train
        by_name = isinstance(train, ImageFiles) and hold_out_by_name(train.names)
        kept, held = by_name or hold_out(len(train))
    return [Decoded(train, kept, for_training), Decoded(validation, held, for_evaluation)]


def fit_in_memory(sources: Sequence[Decoded]) -> bool:
    return sum(len(x) * math.prod(x.square.shape) for x in sources) <= MAX_KEPT_BYTES


def as_data(found: ImageSet, sources: Sequence[Decoded], path: str, keep: bool, skip: bool) -> Data:
    """The `sources` that `divide` gave, in memory if `keep`. With `skip`, all that are readable."""
    # A first pass over a large bucket would hold up every new machine of a cluster.
    check = keep or skip or "://" not in path
    (train, local, skipped), (validation, held, skipped_too) = (
        _examples(source, keep, skip) if check else (source, source, []) for source in sources
    )
    for name, source in (("training", train), ("validation", validation)):
        if not len(source):
            raise InputError(f"{path} has no readable {name} image. Add images.")
    notes, test = list(found.notes), found.splits.get("test")
    origins = dict(found.sources)
    if "validation" not in found.splits:
        origins |= {"validation": "the training images"}
        note = hold_out_note(len(sources[1]), len(train.images), "training images")
        notes.append(f"{note} The test split is never used for tuning." if test else note)
    if skipped := skipped + skipped_too:
        shown = ", ".join(skipped[:3]) + (", ..." if len(skipped) > 3 else "")
        notes.append(f"Unreadable images skipped: {len(skipped):,} ({shown}).")
    local, streamed = train.images.for_training(train, local)
    return Data(
        train=local,
        streamed=streamed,
        validation=held,
        test=Decoded(test, np.arange(len(test)), validation.square) if test else None,
        classes=tuple(found.classes),
        notes=tuple(notes),
        fingerprint=found.fingerprint,
        sources=origins,
    )


def _examples(source: Decoded, keep: bool, skip: bool) -> tuple[Decoded, Any, list[str]]:
    """`scan`, which arrays need only if they are to be scaled and kept."""
    images, square = source.images, source.square
    if isinstance(images, ImageArrays):
        if images.images.shape[1:] == square.shape and square == Square(
            square.size, 1, square.grey
        ):
            rows = source.indices
            return source, {"image": images.images[rows], "label": images.labels[rows]}, []
        if not keep:
            return source, source, []
    return scan(source, keep=keep, skip_unreadable=skip)
