"""What every format of images gives: splits of stored images, decoded as they are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from echo_bench.data.batch import Batch, stack
from echo_bench.data.cache import digest
from echo_bench.data.images.decode import FULL_BITS, Square, open_image, to_rgb
from echo_bench.data.origins import fetch, origin_of
from echo_bench.data.splits import Decoding, Gathered, Indexable, Split

# The rest of an example, such as its `label`, given its image.
Rest = Callable[[Image.Image], Batch]


class Picture(NamedTuple):
    """An example before decoding. It can be sent to another process.

    Attributes:
        source: The pixels, or what `open_image` takes.
    """

    source: np.ndarray | bytes | str
    name: str
    rest: Rest
    bits: int = FULL_BITS

    def open(self, at_least: int) -> Image.Image:
        if not isinstance(pixels := self.source, np.ndarray):
            return open_image(pixels, self.name, at_least, self.bits)
        image = to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels))
        image.info["full_size"] = image.size
        return image

    def example(self, square: Square) -> Batch:
        image = self.open(square.at_least)
        return square.entries(image) | self.rest(image)


class StoredImages(ABC):
    """One split as it is stored."""

    # Whether every read crosses the network.
    remote = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def picture(self, index: int) -> Picture: ...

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

    def picture(self, index: int) -> Picture:
        path = self.files[index][0]
        source, name = (fetch(path), self.names[index]) if self.remote else (path, path)
        return Picture(source, name, self.rest(index), self.bits)

    def rest(self, index: int) -> Rest:
        return partial(labelled, self.labels[index])

    def stamp(self) -> str:
        return digest([*zip(self.files, self.labels, strict=True), self.bits])

    def stored(self, index: int) -> bytes:
        path = self.files[index][0]
        return fetch(path) if self.remote else Path(path).read_bytes()

    def streamed(self) -> "ImageFiles | None":
        return replace(self, remote=True) if origin_of(self.files[0][0]) else None


@dataclass(frozen=True)
class Decoded(Decoding):
    """An indexable source that decodes on each read. An example depends on its index alone."""

    images: StoredImages
    indices: np.ndarray
    square: Square

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Batch:
        return self.picture(index).example(self.square)

    def picture(self, index: int) -> Picture:
        return self.images.picture(int(self.indices[index]))

    def task(self, indices: np.ndarray) -> Callable[[], Batch]:
        return partial(_examples, list(map(self.picture, indices)), self.square)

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

    def take_among(self, rows: np.ndarray, workers: int) -> Batch:
        return self._examples.take_among(rows, workers)

    def prepare(self, workers: int) -> None:
        self._examples.prepare(workers)


def _examples(pictures: list[Picture], square: Square) -> Batch:
    return stack([picture.example(square) for picture in pictures])


def labelled(label: int, image: Image.Image | None = None) -> Batch:
    return {"label": np.asarray(label, np.int32)}
