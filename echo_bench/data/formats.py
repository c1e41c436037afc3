"""The file formats that `--data` may hold. A new one is a module with a `FORMAT`, listed here."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

from echo_bench.errors import InputError
from echo_bench.storage.bucket import BucketPath

if TYPE_CHECKING:
    from echo_bench.data.images.stored import ImageSet
    from echo_bench.data.text.documents import DocumentReader

# The first that fits is used. Where none does, data is read as class folders or as lines of text.
MODULES = [
    "echo_bench.data.images.idx",
    "echo_bench.data.images.numpy_files.npz",
    "echo_bench.data.images.numpy_files.npy",
    "echo_bench.data.images.listed.table",
    "echo_bench.data.detection.coco",
    "echo_bench.data.detection.voc",
    "echo_bench.data.detection.yolo",
    "echo_bench.data.text.wet",
    "echo_bench.data.text.json_lines",
    "echo_bench.data.text.tables",
]
F = TypeVar("F")


class OtherFormat(InputError):
    """A reader found that the data is not its own. The message is shown if no other takes it."""


@dataclass(frozen=True)
class ImageFormat:
    """A way to store images with their classes or, if `boxes`, with their objects.

    Attributes:
        description: What messages call it.
        has_name: Whether a file of this name is of the format.
        read: Reads such a file, or a folder that holds one.
        beside_folders: Whether such a file is taken for the data even beside class folders.
        fetch_rest: Given the copy of a remote file or folder, and the remote folder that holds the
            copied files, it copies any other files that they need.
        last: Whether a folder is read in this format only if it holds no class folders. Its
            files may then be one level down too.
    """

    description: str
    has_name: Callable[[str], bool]
    read: Callable[[Path], "ImageSet"]
    boxes: bool = False
    beside_folders: bool = True
    fetch_rest: Callable[[Path, BucketPath], None] | None = None
    last: bool = False

    def is_among(self, paths: list[Path]) -> bool:
        found = any(self.has_name(path.name) and path.is_file() for path in paths)
        return found and (self.beside_folders or sum(path.is_dir() for path in paths) < 2)


@dataclass(frozen=True)
class TextFormat:
    """A way to store documents in a file.

    Attributes:
        suffixes: How the files' names end, in lower case and without that of a compression.
        read: The documents in a file, given its decompressed bytes and its path.
        start: If given, a file is known by these first bytes and not by its name.
        looks_like: Whether a file that no format knows by its name is of this one, given its first
            lines and the option `text_field`.
    """

    suffixes: tuple[str, ...]
    read: Callable[["DocumentReader", IO[bytes], Path], Iterator[str]]
    start: bytes = b""
    looks_like: Callable[[Sequence[str], str], bool] | None = None


def first_fitting(readers: Sequence[Callable[[Path], "ImageSet"]], place: Path) -> "ImageSet":
    errors = []
    for read in readers:
        try:
            return read(place)
        except OtherFormat as error:
            errors.append(error)
    raise errors[0]


def formats(kind: type[F]) -> list[F]:
    listed = (importlib.import_module(name).FORMAT for name in MODULES)
    return [each for each in listed if isinstance(each, kind)]
