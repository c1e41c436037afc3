"""Turns stored images into `Data`, for classification and for detection alike."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import PIL

from echo_bench import machine
from echo_bench.data import processes
from echo_bench.data.batch import Batch, concatenate, stack
from echo_bench.data.cache import Progress, cached_arrays
from echo_bench.data.checks import Unreadable, content_of, held_out
from echo_bench.data.dataset import MAX_KEPT_BYTES, Data
from echo_bench.data.images.arrays import ImageArrays
from echo_bench.data.images.bit_depth import with_bits_in_use
from echo_bench.data.images.decode import Square
from echo_bench.data.images.stored import Decoded, ImageSet, Picture
from echo_bench.data.intake import Intake
from echo_bench.errors import InputError

_CHUNK = 32
# Fewer images are decoded before a process has started.
_WORTH_PROCESSES = 512


def as_data(
    intake: Intake, found: ImageSet, training: Square, evaluation: Square, keep: bool
) -> Data:
    """In memory if `keep` and it fits, and otherwise decoded at each read."""
    intake.account(lambda x: x.has_suffix(".dcm", ".nii"))
    found = with_bits_in_use(found, intake.notes)
    squares = {"train": training, "validation": evaluation, "test": evaluation}
    train, given, test = (found.splits.get(split) for split in squares)
    assert train
    names = [*train.names, *(given.names if given else ())]
    # This is the split, unless copies or groups move some images across.
    held = np.zeros(len(train), bool) if given else held_out(len(train), names or None)
    parts = {
        "train": Decoded(train, np.flatnonzero(~held), training),
        "validation": Decoded(
            given or train, np.flatnonzero(held) if not given else np.arange(len(given)), evaluation
        ),
    }
    keep &= sum(len(x) * math.prod(x.square.shape) for x in parts.values()) <= MAX_KEPT_BYTES
    split_of = np.array(["train", "validation"], object).repeat([len(train), len(given or ())])
    firsts = {"train": 0, "validation": len(train) if given else 0}
    scans, at_least = dict[str, Batch](), training.at_least if keep else 1
    contents, readable = np.zeros(len(split_of), np.uint64), np.ones(len(split_of), bool)
    # A first pass over a large bucket would hold up every new machine of a cluster.
    for split, part in parts.items() if keep or intake.skips or not train.remote else ():
        scans[split], rows = _scan(intake, part, keep, at_least), firsts[split] + part.indices
        contents[rows], readable[rows] = scans[split].pop("contents"), scans[split].pop("readable")
    if not scans:
        intake.notes.append("Images that are read in place are not checked, also not for copies.")
    intake.check_kept(int(readable.sum()))
    groups, fields = intake.groups(found.columns, names), dict[str, Any]()
    for split, rows in intake.divide(
        split_of, contents if scans else None, groups, names or None
    ).items():
        part, first = parts[split], firsts[split]
        if not len(indices := rows[readable[rows]] - first):
            raise InputError(f"The data has no readable image in its {split} split. Add images.")
        fields[split] = parts[split] = replace(part, indices=indices)
        scanned = part.indices[readable[first + part.indices]]
        if keep and not np.array_equal(scanned, indices):
            moved = np.setdiff1d(indices, scanned)
            more = (
                [_scan(intake, replace(part, indices=moved), keep, at_least)] if len(moved) else []
            )
            every, known = concatenate([scans[split], *more]), np.append(scanned, moved)
            order = np.argsort(known)[np.isin(np.sort(known), indices)]
            fields[split] = {
                name: every[name][order] for name in every if name not in ("contents", "readable")
            }
        elif keep:
            fields[split] = scans[split]
    fields["train"], fields["streamed"] = train.for_training(parts["train"], fields["train"])
    fields["test"] = Decoded(test, np.arange(len(test)), evaluation) if test else None
    return intake.data(**fields, classes=tuple(found.classes), fingerprint=found.fingerprint)


def _scan(intake: Intake, source: Decoded, keep: bool, at_least: int) -> Batch:
    """Which images are `readable`, their `contents` at one scale, and if `keep`, their examples.

    A file that is cut off shows only when it is decoded. The outcome is cached until one changes.
    """
    images, square, count = source.images, source.square, len(source)
    stored = {}
    if isinstance(images, ImageArrays):
        stored = {"readable": np.ones(count, bool), "contents": images.contents[source.indices]}
        if not keep:
            return stored
        if (
            square == Square(square.size, 1, square.grey)
            and images.images.shape[1:] == square.shape
        ):
            return stored | {
                "image": images.images.take(source.indices, axis=0),
                "label": images.labels[source.indices],
            }
    if not count:
        return {"contents": np.empty(0, np.uint64), "readable": np.empty(0, bool)}
    workers = machine.threads() if count > _WORTH_PROCESSES else 1

    def decode(start: int) -> Batch:
        pictures = list(map(source.picture, range(start, min(start + _CHUNK, count))))
        return processes.call(workers, _decode, pictures, square if keep else None, at_least)

    def decode_all() -> Batch:
        parts, progress = [], Progress(f"Checked {{}} of {count:,} images.")
        for part in processes.in_threads(decode, range(0, count, _CHUNK), workers):
            intake.unreadable(Unreadable(*each) for each in part["problems"].tolist())
            progress.add(len(part["readable"]))
            parts.append(part)
        return concatenate(parts)

    key = PIL.__version__, images.stamp(), keep and square, at_least, source.indices.tobytes()
    found = cached_arrays("images", key, decode_all)
    intake.unreadable(Unreadable(*each) for each in found.pop("problems").tolist())
    return found | stored


def _decode(pictures: list[Picture], square: Square | None, at_least: int) -> Batch:
    examples, contents, problems = [], [], []
    for picture in pictures:
        try:
            image = picture.open(square.at_least if square else at_least)
            examples.append((square.entries(image) if square else {}) | picture.rest(image))
            same = not square or square.at_least == at_least
            contents.append(content_of((image if same else picture.open(at_least)).tobytes()))
        except Unreadable as error:
            problems.append(error.args)
            contents.append(content_of(picture.name.encode(errors="replace")))
    bad = {name for name, _ in problems}
    return (stack(examples) if square and examples else {}) | {
        "readable": np.array([picture.name not in bad for picture in pictures]),
        "contents": np.array(contents, np.uint64),
        "problems": np.array(problems, str).reshape(-1, 2),
    }
