"""Decodes every image once before training, as a file that is cut off shows in no other way."""

import hashlib
import logging
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import PIL

from echo_bench import machine
from echo_bench.data.batch import Batch, stack
from echo_bench.data.cache import cache_folder, digest
from echo_bench.data.images.decode import UnreadableImage
from echo_bench.data.images.stored import Decoded
from echo_bench.data.progress import Progress
from echo_bench.errors import InputError
from echo_bench.storage.files import writing

_CHUNK = 64
_THUMBNAIL = 64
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
    name, found = f"images-{digest(what, 32)}.npz", None
    # A cache that is damaged, full or read-only only costs time.
    with (
        suppress(OSError, EOFError, ValueError, zipfile.BadZipFile),
        (cache_folder() / name).open("rb") as cached,
    ):
        found = dict(np.load(cached))
    if found is None or (len(found["skipped"]) and not skip_unreadable):
        found = _decode_all(source, keep, skip_unreadable, workers or _workers(source))
        with suppress(OSError), writing(cache_folder() / name) as file:
            np.savez(file, **found)  # type: ignore[arg-type]
    readable = replace(source, indices=source.indices[found.pop("readable")])
    skipped = found.pop("skipped").tolist()
    return readable, found if keep else readable, skipped


def _workers(source: Decoded) -> int:
    # Threads run at once only inside Pillow's decoders. On thumbnails, they mostly wait for each
    # other, and two take twice as long as one.
    with suppress(UnreadableImage, IndexError):
        image, _ = source.images.read(int(source.indices[0]), _THUMBNAIL + 1)
        if max(image.size) <= _THUMBNAIL:
            return 1
    return min(machine.cores(), 16)


def _decode_all(source: Decoded, keep: bool, skip: bool, workers: int) -> Batch:
    count, progress = len(source), Progress()
    readable, kept, skipped = np.ones(count, bool), [], []

    def decode(start: int) -> tuple[Batch, list[str]]:
        examples, names = [], []
        for index in range(start, min(start + _CHUNK, count)):
            try:
                if keep:
                    examples.append(source[index])
                else:
                    source.images.read(int(source.indices[index]), 1)
            except UnreadableImage as error:
                if not skip:
                    remedy = "To leave out all such images, add --set skip_unreadable=true."
                    raise InputError(f"{error} {remedy}") from error
                readable[index] = False
                names.append(error.name)
        return stack(examples) if examples else {}, names

    # After an error, `map` cancels the chunks that have not begun.
    with ThreadPoolExecutor(workers) as pool:
        for chunk, names in pool.map(decode, range(0, count, _CHUNK)):
            kept += [chunk] if chunk else []
            skipped += names
            if progress.add(min(_CHUNK, count - progress.done)):
                _log.info("Checked %s of %s images.", f"{progress.done:,}", f"{count:,}")
    found = {name: np.concatenate([x[name] for x in kept]) for name in (kept[0] if kept else ())}
    return found | {"readable": readable, "skipped": np.array(skipped, str)}
