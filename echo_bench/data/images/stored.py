"""What every format of images gives, an `ImageSet`, and how that is checked and becomes `Data`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import PIL

from echo_bench import machine
from echo_bench.data import processes
from echo_bench.data.cache import Progress, cached_arrays, digest
from echo_bench.data.checks import Unreadable, check_classes, content_of, held_out
from echo_bench.data.dataset import MAX_KEPT_BYTES, Batch, Data, concatenate, pick, stack
from echo_bench.data.images import decode
from echo_bench.data.images.decode import FULL_BITS, Label, Picture, Square
from echo_bench.data.intake import Intake
from echo_bench.data.listing import File, stamps
from echo_bench.data.splits import Indexed
from echo_bench.data.splits.indexed import Decoding
from echo_bench.errors import InputError

_CHUNK = 32
# Fewer images are decoded before a process has started.
_WORTH_PROCESSES = 512
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm", ".pnm", ".jp2")


class Scan(NamedTuple):
    """Of some images: which are readable, their contents at one scale, and any kept examples."""

    readable: np.ndarray
    contents: np.ndarray
    examples: Batch


class StoredImages(ABC):
    """One split as it is stored."""

    # What the images are called, on any system. They decide which are held out.
    names: Sequence[str] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def picture(self, index: int) -> Picture: ...

    @abstractmethod
    def stamp(self) -> str:
        """Text that changes when any image or label does."""

    @property
    def remote(self) -> bool:
        """Whether every read crosses the network."""
        return False

    def streamed(self) -> "StoredImages | None":
        """The same images, fetched from remote storage at each read, if that is where they are."""
        return self if self.remote else None

    def for_training(self, source: "Decoded", kept: Batch) -> tuple[object, object]:
        """`Data.train` and `Data.streamed` for `source`, given its examples if they are kept."""
        # In blocks of one, it gives the batches that arrays do.
        remote, block = self.streamed(), int(bool(kept))
        return kept or source, remote and Indexed(replace(source, images=remote), block=block)

    def scan(self, intake: Intake, rows: np.ndarray, square: Square | None, at_least: int) -> Scan:
        """Decodes the images, as only that shows a file that is cut off. The outcome is cached."""
        workers = machine.threads() if len(rows) > _WORTH_PROCESSES else 1

        def scan_chunk(start: int) -> Batch:
            pictures = list(map(self.picture, rows[start : start + _CHUNK].tolist()))
            return processes.call(workers, _scan, pictures, square, at_least)

        def scan_all() -> Batch:
            parts, progress = [], Progress(f"Checked {{}} of {len(rows):,} {intake.unit}.")
            for part in processes.in_threads(scan_chunk, range(0, len(rows) or 1, _CHUNK), workers):
                intake.unreadable(Unreadable(*each) for each in part["problems"].tolist())
                progress.add(len(part["readable"]))
                parts.append(part)
            return concatenate(parts)

        key = PIL.__version__, self.stamp(), square, at_least, rows.tobytes()
        found = cached_arrays("images", key, scan_all)
        intake.unreadable(Unreadable(*each) for each in found.pop("problems").tolist())
        return Scan(found.pop("readable"), found.pop("contents"), found)


class ImageSet(NamedTuple):
    """`splits` has `train`, and may have `validation` and `test`. Labels index `classes`.

    `columns` has what else a table says of the training and then the validation images.
    """

    splits: Mapping[str, StoredImages]
    classes: Sequence[str]
    fingerprint: str = ""
    columns: Mapping[str, Sequence[str] | np.ndarray] = {}

    def as_data(self, intake: Intake, training: Square, evaluation: Square, keep: bool) -> Data:
        """In memory if `keep` and it fits, and otherwise decoded at each read."""
        intake.account(lambda x: x.has_suffix(".dcm", ".nii"))
        found = _with_bits_in_use(self, intake.notes)
        train, given, test = found.splits["train"], *map(found.splits.get, ("validation", "test"))
        # Rows count the training images, and then any that are given for validation.
        names = [*train.names, *(given.names if given else ())]
        split_of = np.array(["train", "validation"], object).repeat([len(train), len(given or ())])

        def source(split: str, rows: np.ndarray) -> Decoded:
            if given and split == "validation":
                return Decoded(given, rows - len(train), evaluation)
            return Decoded(train, rows, training if split == "train" else evaluation)

        def scan(split: str, rows: np.ndarray) -> Scan:
            part = source(split, rows)
            square, at_least = (part.square, training.at_least) if keep else (None, 1)
            return part.images.scan(intake, part.indices, square, at_least)

        # These are the splits, unless copies or groups move some images across.
        held = split_of == "validation" if given else held_out(len(train), names or None)
        likely = {"train": np.flatnonzero(~held), "validation": np.flatnonzero(held)}
        sizes = (len(x) * math.prod(source(split, x).square.shape) for split, x in likely.items())
        keep &= sum(sizes) <= MAX_KEPT_BYTES
        contents, readable, kept = None, np.ones(len(held), bool), dict[str, Batch]()
        # A first pass over a large bucket would hold up every new machine of a cluster.
        if keep or intake.skips or not train.remote:
            contents = np.zeros(len(held), np.uint64)
            for split, rows in likely.items():
                readable[rows], contents[rows], kept[split] = scan(split, rows)
        else:
            intake.notes.append(
                f"{intake.unit.title()} that are read in place are not checked, nor for copies."
            )
        intake.check_kept(int(readable.sum()))

        groups, sources = intake.groups(found.columns, names), {}
        for split, rows in intake.divide(split_of, contents, groups, names or None).items():
            rows, known = (x[readable[x]] for x in (rows, likely[split]))
            if not len(rows):
                raise InputError(f"The {split} split has no readable {intake.unit}. Add some.")
            sources[split] = source(split, rows)
            if keep and not np.array_equal(rows, known):
                known = np.append(known, moved := np.setdiff1d(rows, known))
                every = concatenate([kept[split], scan(split, moved).examples])
                kept[split] = pick(every, np.argsort(known)[np.isin(np.sort(known), rows)])
        local, streamed = train.for_training(sources["train"], kept.get("train", {}))
        return intake.data(
            train=local,
            validation=kept.get("validation") or sources["validation"],
            test=Decoded(test, np.arange(len(test)), evaluation) if test else None,
            streamed=streamed,
            classes=tuple(found.classes),
            fingerprint=found.fingerprint,
        )


@dataclass(frozen=True)
class ImageFiles(StoredImages):
    """A file for each image. Of those with 16 bits, so many `bits` are in use."""

    files: Sequence[File]
    labels: Sequence[Label]
    names: Sequence[str] = ()
    bits: int = FULL_BITS
    SUFFIXES: ClassVar[tuple[str, ...]] = decode.IMAGE_SUFFIXES

    @classmethod
    def fits(cls, file: File) -> bool:
        return file.name.lower().endswith(cls.SUFFIXES)

    def __len__(self) -> int:
        return len(self.files)

    def picture(self, index: int) -> Picture:
        file = self.files[index]
        return Picture(_source_of(file), file.place, self.labels[index], self.bits)

    def stamp(self) -> str:
        return digest([stamps(self.files), self.labels, self.bits])

    @property
    def remote(self) -> bool:
        return self.files[0].remote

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
        return self.images.picture(int(self.indices[index])).example(self.square)

    def task(self, indices: np.ndarray) -> Callable[[], Batch]:
        pictures = list(map(self.images.picture, self.indices[indices].tolist()))
        return partial(_examples, pictures, self.square)

    def stored(self, index: int) -> object:
        """Reads an image without decoding it."""
        source = self.images.picture(int(self.indices[index])).source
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
    return ImageFiles.fits(file)


def usable_splits(intake: Intake, classes: Mapping[str, Collection[str]]) -> list[str]:
    """Checks each split's classes. A test split is often unlabelled, and nothing depends on it."""
    check_classes(classes["train"], classes.get("validation", ()), intake.place)
    if unknown := {*classes.get("test", ())} - {*classes["train"]}:
        intake.notes.append("The test split is not read: it has labels that no training image has.")
    return [split for split in classes if split != "test" or not unknown]


def bits_for(brightest: float, notes: list[str] | None = None) -> int:
    """How many of 16 bits are in use. Scanners and cameras often fill 8 to 12."""
    bits = next((bits for bits in (8, 10, 12) if brightest < 2**bits), FULL_BITS)
    if notes is not None and bits < FULL_BITS:
        notes.append(
            f"No pixel of the 16-bit images is above {brightest:,.0f}, so they are read as "
            f"{bits}-bit images, in which {2**bits - 1:,} is white."
        )
    return bits


def _with_bits_in_use(found: ImageSet, notes: list[str]) -> ImageSet:
    """One image cannot tell, since it may just be dark. So the data's brightest pixel decides."""
    files = {split: x for split, x in found.splits.items() if isinstance(x, ImageFiles)}
    deep = {split: each for split, x in files.items() if split != "test" and (each := _survey(x))}
    if not (dark := {split: x for split, x in deep.items() if bits_for(x[0]) < FULL_BITS}):
        return found
    brightest, colour = map(max, zip(*dark.values(), strict=True))
    if colour and bits_for(brightest) == 8:
        raise InputError(
            f"The 16-bit colour images, such as {colour}, use only their lower 8 bits, and would "
            "be read as black. Save them with 8 bits a channel."
        )
    if colour or dark != deep:
        notes.append(
            f"Warning: the 16-bit images of the {min(dark)} split use at most {bits_for(brightest)}"
            " bits, and are read as nearly black. Unless they are that dark, save them with 8 bits."
        )
        return found
    bits = bits_for(brightest, notes)
    splits = {**found.splits, **{split: replace(x, bits=bits) for split, x in files.items()}}
    return found._replace(splits=splits, fingerprint=digest([found.fingerprint, bits], 16))


def _survey(images: ImageFiles) -> tuple[int, str] | None:
    """The brightest pixel of any 16-bit files, and the name of one that is in colour."""

    def survey() -> Batch:
        value, colour = -1, ""
        for file in files:
            brightest, in_colour = decode.brightest_of_16_bits(_source_of(file))
            value, colour = max(value, brightest), colour or (file.name if in_colour else "")
            # A pass over a bucket is worth its time only if the first file has 16 bits.
            if bits_for(value) == FULL_BITS or (value < 0 and file.remote):
                break
        return {"value": np.array(value), "colour": np.array(colour)}

    if not (files := [x for x in images.files if x.name.lower().endswith(_MAY_BE_DEEP)]):
        return None
    found = cached_arrays("bits", stamps(files), survey)
    return (int(found["value"]), str(found["colour"])) if found["value"] >= 0 else None


def _source_of(file: File) -> bytes | str:
    return file.read() if file.remote else file.place


def _examples(pictures: list[Picture], square: Square) -> Batch:
    return stack([picture.example(square) for picture in pictures])


def _scan(pictures: list[Picture], square: Square | None, at_least: int) -> Batch:
    examples, contents, problems = [], [], []
    for picture in pictures:
        try:
            image = picture.open(square.at_least if square else at_least)
            examples.append(picture.example(square, image) if square else picture.labels(image))
            same = not square or square.at_least == at_least
            contents.append(content_of((image if same else picture.open(at_least)).tobytes()))
        except Unreadable as error:
            problems.append(error.args)
            contents.append(content_of(picture.name.encode(errors="replace")))
    bad = {name for name, _ in problems}
    return (stack(examples) if square and examples else {}) | {
        "readable": np.array([picture.name not in bad for picture in pictures], bool),
        "contents": np.array(contents, np.uint64),
        "problems": np.array(problems, str).reshape(-1, 2),
    }
