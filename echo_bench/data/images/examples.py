"""Turns stored images into `Data`, for classification and for detection alike."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import PIL

from echo_bench import machine
from echo_bench.data import processes
from echo_bench.data.batch import Batch, concatenate, pick, stack
from echo_bench.data.cache import Progress, cached_arrays
from echo_bench.data.checks import Unreadable, content_of, contents_of, tenth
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
    intake.account()
    found = with_bits_in_use(found, intake.notes)
    squares = {"train": training, "validation": evaluation, "test": evaluation}
    whole = {k: Decoded(x, np.arange(len(x)), squares[k]) for k, x in found.splits.items()}
    test, train = whole.pop("test", None), whole["train"]
    held = 0 if "validation" in whole else tenth(len(train))
    counts = len(train) - held, held or len(whole["validation"])
    keep &= np.dot(counts, [math.prod(x.shape) for x in (training, evaluation)]) <= MAX_KEPT_BYTES
    # A first pass over a large bucket would hold up every new machine of a cluster.
    scans, contents = dict[str, Batch](), None
    if keep or intake.skips or not train.in_place:
        scans = {
            k: _scan(intake, x, keep, training.at_least if keep else 1) for k, x in whole.items()
        }
        contents = np.concatenate([scan["contents"] for scan in scans.values()])
    else:
        intake.notes.append("Images that are read in place are not checked, also not for copies.")
    names = [name for x in whole.values() for name in x.images.names]
    split_of = np.array(list(whole), object).repeat(list(map(len, whole.values())))
    rows = intake.divide(split_of, contents, intake.groups(found.columns, names), names or None)
    intake.check_kept(len(split_of) - len(intake.skipped))
    fields: dict[str, Any] = {}
    for split in ("validation", "train"):
        home = split if split in whole else "train"
        indices = rows[split] - (home == "validation") * len(train)
        indices = indices[scans[home]["readable"][indices]] if scans else indices
        if not len(indices):
            raise InputError(f"The data has no readable image in its {split} split. Add images.")
        fields[split] = source = replace(whole[home], indices=indices, square=squares[split])
        if keep and source.square != whole[home].square:
            fields[split] = _examples(_scan(intake, source, keep, source.square.at_least))
        elif keep:
            fields[split] = pick(
                _examples(scans[home]), scans[home]["readable"].cumsum()[indices] - 1
            )
    fields["train"], fields["streamed"] = train.images.for_training(source, fields["train"])
    return intake.data(
        **fields, test=test, classes=tuple(found.classes), fingerprint=found.fingerprint
    )


def _examples(scan: Batch) -> Batch:
    return {k: x for k, x in scan.items() if k not in ("readable", "contents", "problems")}


def _scan(intake: Intake, source: Decoded, keep: bool, at_least: int) -> Batch:
    """Which images are `readable`, their `contents` at one scale, and if `keep`, their examples.

    A file that is cut off shows only when it is decoded. The outcome is cached until one changes.
    """
    images, square, count = source.images, source.square, len(source)
    if isinstance(images, ImageArrays):
        fits = images.images.shape[1:] == square.shape and square == Square(
            square.size, 1, square.grey
        )
        if not keep or (fits and count == len(images)):
            arrays = {"image": images.images, "label": images.labels}
            return arrays | {
                "readable": np.ones(count, bool),
                "contents": contents_of([images.images]),
            }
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
    intake.unreadable(Unreadable(*each) for each in found["problems"].tolist())
    return found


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
