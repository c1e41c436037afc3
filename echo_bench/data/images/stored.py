"""What every format of images gives: splits of stored images, decoded as they are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from echo_bench.data.batch import Batch, stack
from echo_bench.data.cache import digest
from echo_bench.data.images.decode import FULL_BITS, IMAGE_SUFFIXES, Square, open_image, to_rgb
from echo_bench.data.listing import File, stamps
from echo_bench.data.splits import Indexed
from echo_bench.data.splits.indexed import Decoding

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
    # What the images are called, on any system. They decide which are held out.
    names: Sequence[str] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def picture(self, index: int) -> Picture: ...

    @abstractmethod
    def stamp(self) -> str:
        """Text that changes when any image or label does."""

    def streamed(self) -> "StoredImages | None":
        """The same images, fetched from remote storage at each read, if that is where they are."""
        return self if self.remote else None

    def for_training(self, source: "Decoded", local: Any) -> tuple[Any, Any]:
        """`Data.train` and `Data.streamed`, where `local` holds the examples of `source`."""
        # In blocks of one, it gives the batches that arrays do.
        remote, block = self.streamed(), int(isinstance(local, dict))
        return local, Indexed(replace(source, images=remote), block=block) if remote else None


class ImageSet(NamedTuple):
    """`splits` has `train`, and may have `validation` and `test`. Labels index `classes`.

    `columns` has what else a table says of the training and then the validation images.
    """

    splits: Mapping[str, StoredImages]
    classes: Sequence[str]
    fingerprint: str = ""
    columns: Mapping[str, Sequence[str]] = {}


@dataclass(frozen=True)
class ImageFiles(StoredImages):
    """A file for each image. Of those with 16 bits, so many `bits` are in use."""

    files: Sequence[File]
    labels: Sequence[Any]
    names: Sequence[str] = ()
    bits: int = FULL_BITS

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return self.files[0].remote

    def __len__(self) -> int:
        return len(self.files)

    def picture(self, index: int) -> Picture:
        file = self.files[index]
        return Picture(
            file.read() if file.remote else file.place, file.place, self.rest(index), self.bits
        )

    def rest(self, index: int) -> Rest:
        return partial(labelled, self.labels[index])

    def stamp(self) -> str:
        return digest([stamps(self.files), self.labels, self.bits])

    def streamed(self) -> "ImageFiles | None":
        if not self.files[0].origin:
            return None
        return replace(self, files=[x._replace(remote=bool(x.origin)) for x in self.files])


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
        """Reads an image without decoding it."""
        source = self.picture(index).source
        return Path(source).read_bytes() if isinstance(source, str) else source

    @property
    def in_place(self) -> bool:
        return self.images.remote

    @property
    def targets(self) -> np.ndarray | None:
        """Each example's label, if that needs no reading. The name is torchvision's."""
        labels = getattr(self.images, "labels", [None])
        return np.asarray(labels)[self.indices] if np.isscalar(labels[0]) else None


def is_image(file: File) -> bool:
    return file.name.lower().endswith(IMAGE_SUFFIXES)


def _examples(pictures: list[Picture], square: Square) -> Batch:
    return stack([picture.example(square) for picture in pictures])


def labelled(label: int, image: Image.Image | None = None) -> Batch:
    return {"label": np.asarray(label, np.int32)}
