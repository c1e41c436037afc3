"""Decodes every image once before training, as a file that is cut off shows in no other way."""

import hashlib
import logging
from dataclasses import replace
from functools import partial

import numpy as np
import PIL

from echo_bench import machine
from echo_bench.data import processes
from echo_bench.data.batch import Batch, stack
from echo_bench.data.cache import cached_arrays
from echo_bench.data.images.decode import Square, UnreadableImage
from echo_bench.data.images.stored import Decoded, Picture
from echo_bench.data.progress import Progress
from echo_bench.data.threads import in_threads
from echo_bench.errors import InputError

_CHUNK = 16
# Fewer images are decoded before a process has started.
_WORTH_PROCESSES = 512
# Raise it when images or boxes come to be decoded differently, so that no run reads the old ones.
_CACHE_VERSION = 1
_log = logging.getLogger(__name__)


def scan(
    source: Decoded, *, keep: bool, skip_unreadable: bool, workers: int | None = None
) -> tuple[Decoded, Decoded | Batch, list[str]]:
    """The readable part of `source`, the same as arrays if `keep`, and the names of the rest.

    The outcome is cached until a file changes.
    """
    indices = hashlib.sha256(source.indices.tobytes()).hexdigest()
    what = (_CACHE_VERSION, PIL.__version__, source.images.stamp(), keep and source.square, indices)
    usual = machine.threads() if len(source) > _WORTH_PROCESSES else 1
    decode = partial(_decode_all, source, keep, skip_unreadable, workers or usual)
    found = cached_arrays("images", what, decode)
    if len(found["skipped"]) and not skip_unreadable:
        found = decode()
    readable = replace(source, indices=source.indices[found.pop("readable")])
    skipped = found.pop("skipped").tolist()
    return readable, found if keep else readable, skipped


def _decode_all(source: Decoded, keep: bool, skip: bool, workers: int) -> Batch:
    count, progress = len(source), Progress()
    kept, readable, skipped = [], [], []

    def decode(start: int) -> tuple[Batch, list[str | None]]:
        pictures = list(map(source.picture, range(start, min(start + _CHUNK, count))))
        return processes.call(workers, _decode, pictures, source.square if keep else None, skip)

    for chunk, names in in_threads(decode, range(0, count, _CHUNK), workers):
        kept += [chunk] if chunk else []
        readable += [name is None for name in names]
        skipped += [name for name in names if name is not None]
        if progress.add(len(names)):
            _log.info("Checked %s of %s images.", f"{progress.done:,}", f"{count:,}")
    found = {name: np.concatenate([x[name] for x in kept]) for name in (kept[0] if kept else ())}
    return found | {"readable": np.array(readable, bool), "skipped": np.array(skipped, str)}


def _decode(
    pictures: list[Picture], square: Square | None, skip: bool
) -> tuple[Batch, list[str | None]]:
    """The examples if there is a `square`, and for each picture its name if it is unreadable."""
    examples, names = [], list[str | None]()
    for picture in pictures:
        try:
            if square:
                examples.append(picture.example(square))
            else:
                picture.rest(picture.open(1))
            names.append(None)
        except UnreadableImage as error:
            if not skip:
                remedy = "To leave out all such images, add --set skip_unreadable=true."
                raise InputError(f"{error} {remedy}") from error
            names.append(error.name)
    return stack(examples) if examples else {}, names
