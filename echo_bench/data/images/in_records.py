"""Images in record files, which are read in blocks."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from echo_bench import machine
from echo_bench.data.batch import Batch, count, pick, stack
from echo_bench.data.dataset import HOLD_OUT_MOST, HOLD_OUT_SHARE, Data, hold_out, hold_out_note
from echo_bench.data.images.decode import Square
from echo_bench.data.images.examples import MAX_KEPT_BYTES
from echo_bench.data.images.stored import Picture, labelled
from echo_bench.data.records.decoding import Skipping
from echo_bench.data.records.file import Record
from echo_bench.data.records.files import RecordFiles
from echo_bench.data.records.finding import CLASS_FILE, RecordSet, field_among
from echo_bench.data.records.stream import InRecords
from echo_bench.errors import InputError

IMAGE_FIELDS = ("image", "img", "image/encoded", "jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff")
LABEL_FIELDS = ("label", "labels", "cls", "class", "fine_label", "image/class/label", "json")
# If so many first records have one label, the files are sorted by class.
_SORTED_RUN = 64


@dataclass(frozen=True)
class Layout(ABC):
    """Which fields of a record make an example."""

    image: str

    def picture(self, record: Record, name: str) -> Picture:
        name = f"in {name}"
        file = record.get("file_name") or record.get("image/filename") or record.get("__key__")
        if file:
            name = f"{file.decode(errors='replace') if isinstance(file, bytes) else file} {name}"
        if not isinstance(source := record.get(self.image), bytes):
            raise InputError(f"The image {name} is missing: {self.image!r} holds no file's bytes.")
        others = {key: value for key, value in record.items() if key != self.image}
        return Picture(source, name, partial(self.rest, others, name))

    @abstractmethod
    def rest(self, record: Record, name: str, image: Image.Image) -> Batch:
        """All of the example but its pixels."""


@dataclass(frozen=True)
class Labelled(Layout):
    """A label is a number below `classes`, if that is known, or one of `names`."""

    label: str
    classes: int = 0
    names: tuple[str, ...] = ()

    def rest(self, record: Record, name: str, image: Image.Image | None = None) -> Batch:
        given = record.get(self.label)
        if self.label == "json" and given:
            given = _label_in_json(given)
        if isinstance(given, bytes | str):
            given = (given if isinstance(given, str) else given.decode(errors="replace")).strip()
            if given.isascii() and given.removeprefix("-").isdigit():
                given = int(given)
            elif given in self.names:
                given = self.names.index(given)
        if given is None or given == -1:
            raise InputError(f"The image {name} has no label. Use a data set that has labels.")
        if not isinstance(given, int | np.integer) or not 0 <= given < (self.classes or 2**31):
            raise InputError(
                f"The image {name} has the label {str(given)[:50]!r}, which is not one of the "
                f"classes. Number them from 0, and name one on each line of a {CLASS_FILE} beside "
                "the files."
            )
        return labelled(int(given))


@dataclass(frozen=True)
class _Decoder:
    layout: Layout
    square: Square

    def one(self, record: Record, name: str) -> Batch:
        return self.layout.picture(record, name).example(self.square)

    def join(self, decoded: list[Batch]) -> Batch:
        return stack(decoded)


@dataclass(frozen=True)
class ImageRecords:
    """`classes` is empty where nothing states them."""

    found: RecordSet
    layout: Layout
    classes: Sequence[str]

    def as_data(self, training: Square, evaluation: Square, *, keep: bool, skip: bool) -> Data:
        """In memory if `keep` and it fits, and otherwise decoded at each read."""
        files, name, skipping = self.found.splits, self.found.name, Skipping(skip)

        def split(name: str, square: Square, own: RecordFiles | None = None) -> InRecords:
            size = None if skip or own else (self.found.counts or {}).get(name)
            return InRecords(own or files[name], _Decoder(self.layout, square), skipping, size)

        squares = {"train": training, "validation": evaluation}
        used = {x: square for x, square in squares.items() if x in files}
        size = sum(self._count(x) * math.prod(square.shape) for x, square in used.items())
        data = Data(
            train=split("train", training),
            validation=split("validation", evaluation) if "validation" in files else None,
            test=split("test", evaluation) if "test" in files else None,
            classes=tuple(self.classes),
            notes=tuple(self.found.notes),
            fingerprint=self.found.fingerprint,
            sources={"validation": "the training images", **self.found.sources},
        )
        if keep and size <= MAX_KEPT_BYTES:
            return _in_memory(data, split("train", evaluation), name)
        if not self.classes:
            raise InputError(
                f"{name} does not state its classes, and is not read whole to count them. Name "
                f"one on each line of a {CLASS_FILE} beside the files, and give the folder."
            )
        if self._seems_sorted():
            problem = f"The first {_SORTED_RUN} records of {name} have one label"
            if "validation" not in files:
                raise InputError(
                    f"{problem}, so the first ones cannot be held out for validation. Write the "
                    "records in random order, or add a validation split."
                )
            warning = f"Warning: {problem}. Files that are sorted by class need a large buffer."
            data = replace(data, notes=(*data.notes, warning))
        if "validation" not in files:
            total = self._count("train")
            held = min(max(round(total * HOLD_OUT_SHARE), 1), HOLD_OUT_MOST)
            head, rest = files["train"].divided(held)
            note = f"The data has no validation split, so its first {held:,} images are held out."
            data = replace(
                data,
                train=split("train", training, rest),
                validation=split("train", evaluation, head),
                notes=(*data.notes, note),
            )
        return replace(data, streamed=data.train.remote())

    def _count(self, split: str) -> int:
        """The records of a split, or an estimate."""
        files, counts = self.found.splits[split], self.found.counts
        return counts[split] if counts else files.estimated_count

    def _seems_sorted(self) -> bool:
        if not isinstance(self.layout, Labelled):
            return False
        first = self.found.splits["train"].head(_SORTED_RUN)
        labels = [repr(record.get(self.layout.label)) for record in first]
        return len(labels) == _SORTED_RUN and len(set(labels)) == 1


def labelled_records(found: RecordSet) -> ImageRecords:
    """Finds the images, the labels and the classes by their usual names."""
    train = found.splits["train"]
    first = train.head(1)[0]
    remedy = "If this is an archive of class folders, unpack it."
    image = field_among(first, IMAGE_FIELDS, "image", found.name, remedy)
    label = field_among(first, LABEL_FIELDS, "label", found.name, remedy)
    classes = train.files[0].classes(label)
    if file := found.class_file:
        try:
            lines = file.read(0, file.size).decode("utf-8-sig").strip().splitlines()
        except UnicodeDecodeError as error:
            raise InputError(f"{file.name} is not UTF-8. Save it as UTF-8.") from error
        if not all(classes := [line.strip() for line in lines]):
            raise InputError(f"{file.name} has a blank line among its classes. Take it out.")
    splits = {split: files.using(image, label) for split, files in found.splits.items()}
    # A test split often has no labels, and nothing depends on it.
    if "test" in splits and splits["test"].head(1)[0].get(label) in (None, -1, b"-1"):
        del splits["test"]
    layout = Labelled(image, label, len(classes), tuple(classes))
    return ImageRecords(replace(found, splits=splits), layout, classes)


def _in_memory(data: Data, train_for_evaluation: InRecords, name: str) -> Data:
    def decoded(split: InRecords) -> Batch:
        workers = machine.threads() if split.files.size > split.files.block_bytes else 0
        if not (chunks := list(split.one_pass(HOLD_OUT_MOST, workers))):
            raise InputError(f"{name} has a split with no readable image. Add images.")
        return {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}

    train, notes = decoded(data.train), data.notes
    if data.validation is not None:
        validation = decoded(data.validation)
    else:
        kept, held = hold_out(total := count(train))
        alike = train_for_evaluation.decoder == data.train.decoder
        validation = pick(train if alike else decoded(train_for_evaluation), held)
        train = pick(train, kept)
        notes = (*notes, hold_out_note(len(held), total, "training images"))
    classes = data.classes
    if not classes:
        largest = max(x["label"].max(initial=0) for x in (train, validation))
        if largest >= max(count(train), HOLD_OUT_MOST):
            raise InputError(f"{name} has labels up to {largest:,}. Number the classes from 0.")
        classes = tuple(map(str, range(largest + 1)))
    return replace(data, train=train, validation=validation, classes=classes, notes=notes)


def _label_in_json(content: bytes | str) -> object:
    try:
        described = json.loads(content)
        return next((described[name] for name in LABEL_FIELDS if name in described), None)
    except (ValueError, TypeError):
        return None
