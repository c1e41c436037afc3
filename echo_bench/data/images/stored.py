"""What every format of images gives: splits of stored images, decoded as they are read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from echo_bench.data.batch import Batch
from echo_bench.data.cache import digest
from echo_bench.data.images.decode import FULL_BITS, Square, open_image
from echo_bench.data.origins import fetch, origin_of
from echo_bench.data.splits import Gathered, Indexable, Split


class StoredImages(ABC):
    """One split as it is stored."""

    # Whether every read crosses the network.
    remote = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, at_least: int) -> tuple[Image.Image, Batch]:
        """One image as `open_image` gives it, and the rest of its example, such as `label`."""

    @abstractmethod
    def stamp(self) -> str:
        """Text that changes when any image or label does."""

    def stored(self, index: int) -> object:
        """Reads an image without decoding it."""
        return None

    def streamed(self) -> "StoredImages | None":
        """The same images, fetched from remote storage at each read, if that is where they are."""
        return self if self.remote else None

    def for_training(self, source: "Decoded", local: Any) -> tuple[Any, Split | None]:
        """`Data.train` and `Data.streamed`, where `local` holds the examples of `source`."""
        if not (remote := self.streamed()):
            return local, None
        fetched = Indexable(replace(source, images=remote))
        return local, _InOrderOfArrays(fetched) if isinstance(local, dict) else fetched


@dataclass(frozen=True)
class ImageSet:
    """`splits` has `train`, and may have `validation` and `test`. Labels index `classes`.

    `sources` names the files of each split.
    """

    splits: Mapping[str, StoredImages]
    classes: Sequence[str]
    fingerprint: str = ""
    notes: Sequence[str] = ()
    sources: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ImageFiles(StoredImages):
    """A file for each image.

    Attributes:
        names: What the images are called, on any system. They decide which are held out.
        files: Each one's path, size and time of last change.
        bits: How many bits of those with 16 are in use.
    """

    names: Sequence[str]
    files: Sequence[tuple[str, int, float]]
    labels: Sequence[Any]
    remote: bool = False
    bits: int = FULL_BITS

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int, at_least: int) -> tuple[Image.Image, Batch]:
        path = self.files[index][0]
        source, name = (fetch(path), self.names[index]) if self.remote else (path, path)
        image = open_image(source, name, at_least, self.bits)
        return image, self.rest(index, image)

    def rest(self, index: int, image: Image.Image) -> Batch:
        return labelled(self.labels[index])

    def stamp(self) -> str:
        return digest([*zip(self.files, self.labels, strict=True), self.bits])

    def stored(self, index: int) -> bytes:
        path = self.files[index][0]
        return fetch(path) if self.remote else Path(path).read_bytes()

    def streamed(self) -> "ImageFiles | None":
        return replace(self, remote=True) if origin_of(self.files[0][0]) else None


@dataclass(frozen=True)
class Decoded:
    """An indexable source that decodes on each read. An example depends on its index alone."""

    images: StoredImages
    indices: np.ndarray
    square: Square

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Batch:
        image, rest = self.images.read(int(self.indices[index]), self.square.at_least)
        return {"image": self.square(image), **rest}

    def stored(self, index: int) -> object:
        return self.images.stored(int(self.indices[index]))

    @property
    def in_place(self) -> bool:
        """Whether the images are read from remote storage, with no local copy."""
        return self.images.remote


class _InOrderOfArrays(Gathered):
    """A source that is shuffled as arrays are, so that it gives the batches of its local copy."""

    def __init__(self, examples: Indexable) -> None:
        self.source, self.size, self._examples = examples.source, examples.size, examples

    def take(self, rows: np.ndarray) -> Batch:
        return self._examples.take(rows)


def labelled(label: int) -> Batch:
    return {"label": np.asarray(label, np.int32)}
