"""Turns one split of undecoded, labelled images into examples, and finds the unreadable ones."""

import hashlib
import logging
import os
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import PIL
from PIL import Image

from echo_bench.data.cache import cache_folder
from echo_bench.data.images.decode import Square, UnreadableImage
from echo_bench.errors import InputError

_CHUNK = 64
_THUMBNAIL = 64
_REPORT_SECONDS = 10
# Raise it when decoding changes, so that no run reads pixels that the old code cached.
_CACHE_VERSION = 1
_log = logging.getLogger(__name__)


class Images(Protocol):
    """Labelled images as they are stored."""

    def __len__(self) -> int: ...

    def read(self, index: int, at_least: int) -> tuple[Image.Image, int]:
        """One image in RGB and its label. For `at_least`, see `open_image`."""

    def stamp(self) -> str:
        """Text that changes when any of the stored files does."""


def streamed_twin(images: Any) -> Any:
    """The same images, fetched from where they were copied from at each read, if they can be."""
    return getattr(images, "streamed", lambda: None)()


@dataclass(frozen=True)
class Decoded:
    """An indexable source that decodes on each read. An example depends on its index alone."""

    images: Images
    indices: np.ndarray
    square: Square

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        image, label = self.images.read(int(self.indices[index]), self.square.at_least)
        return {"image": self.square(image), "label": np.asarray(label, np.int32)}

    def stored(self, index: int) -> object:
        """Reads an example without decoding it."""
        return getattr(self.images, "stored", bool)(int(self.indices[index]))


def scan(
    source: Decoded, *, keep: bool, skip_unreadable: bool, workers: int | None = None
) -> tuple[Decoded | dict[str, np.ndarray], list[str]]:
    """Decodes every image once, because a file that is cut off shows in no other way.

    The outcome is cached until a file changes.

    Returns:
        The readable examples, as arrays if `keep`, and the names of those that were skipped.
    """
    what = (_CACHE_VERSION, PIL.__version__, source.images.stamp(), keep and source.square)
    key = hashlib.sha256(repr(what).encode() + source.indices.tobytes()).hexdigest()[:32]
    name = f"images-{key}.npz"
    found = _load(name)
    if found is None or (len(found["skipped"]) and not skip_unreadable):
        found = _decode_all(source, keep, skip_unreadable, workers or _workers(source))
        _save(name, found)
    skipped = found["skipped"].tolist()
    if keep:
        return {"image": found["image"], "label": found["label"]}, skipped
    return Decoded(source.images, source.indices[found["readable"]], source.square), skipped


def _workers(source: Decoded) -> int:
    # Threads run at once only inside Pillow's decoders. On thumbnails, they mostly wait for each
    # other, and two take twice as long as one.
    with suppress(UnreadableImage, IndexError):
        image, _ = source.images.read(int(source.indices[0]), _THUMBNAIL + 1)
        if max(image.size) <= _THUMBNAIL:
            return 1
    return min(os.cpu_count() or 1, 16)


def _decode_all(source: Decoded, keep: bool, skip: bool, workers: int) -> dict[str, np.ndarray]:
    count = len(source)
    readable = np.ones(count, bool)
    images = np.empty((count if keep else 0, *source.square.shape), np.uint8)
    labels = np.empty(len(images), np.int32)

    def decode(start: int) -> list[UnreadableImage]:
        errors = []
        for index in range(start, min(start + _CHUNK, count)):
            try:
                if keep:
                    example = source[index]
                    images[index], labels[index] = example["image"], example["label"]
                else:
                    source.images.read(int(source.indices[index]), 1)
            except UnreadableImage as error:
                readable[index] = False
                # The traceback would keep the half-decoded image alive.
                errors.append(UnreadableImage(error.name, error.cause, error.remedy))
        return errors

    skipped: list[str] = []
    reported = time.monotonic()
    pool = ThreadPoolExecutor(workers)
    try:
        for chunk, errors in enumerate(pool.map(decode, range(0, count, _CHUNK))):
            if errors and not skip:
                raise InputError(
                    f"{errors[0]} To leave out all such images, add --set skip_unreadable=true."
                )
            skipped += [error.name for error in errors]
            if time.monotonic() > reported + _REPORT_SECONDS:
                reported = time.monotonic()
                _log.info("Checked %s of %s images.", f"{chunk * _CHUNK:,}", f"{count:,}")
    finally:
        pool.shutdown(cancel_futures=True)
    found = {"readable": readable, "skipped": np.array(skipped, str)}
    return found | ({"image": images[readable], "label": labels[readable]} if keep else {})


def _load(name: str) -> dict[str, np.ndarray] | None:
    try:
        with (cache_folder() / name).open("rb") as file:
            return dict(np.load(file))
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        return None


def _save(name: str, found: dict[str, np.ndarray]) -> None:
    # A cache that is full or read-only only costs time. Renaming keeps other processes from
    # reading half a file.
    with suppress(OSError), tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        np.savez(Path(scratch, name), **found)  # type: ignore[arg-type]
        Path(scratch, name).replace(cache_folder() / name)
