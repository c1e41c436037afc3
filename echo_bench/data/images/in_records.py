"""Images in record files and in TFDS, which are read in blocks or by index."""

import io
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from echo_bench import machine
from echo_bench.data.batch import Batch, concatenate, pick, stack
from echo_bench.data.checks import HOLD_OUT_MOST, check_classes, content_of, tenth
from echo_bench.data.dataset import MAX_KEPT_BYTES, Data
from echo_bench.data.images.decode import Square, Squeezed
from echo_bench.data.images.stored import ImageSet, Picture, StoredImages, labelled
from echo_bench.data.intake import Intake
from echo_bench.data.records.file import Record
from echo_bench.data.records.files import RecordFiles, RecordSet, compare_starts
from echo_bench.data.records.stream import InRecords
from echo_bench.data.tfds.dataset import Dataset, Records
from echo_bench.data.tfds.prepare import import_tfds
from echo_bench.errors import InputError
from echo_bench.storage.sheets import tidy
from echo_bench.text_files import lines_of

CLASS_FILE = "classes.txt"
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
        return Picture(source, f"the image {name}", partial(self.rest, others, name))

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


class _Decoder(NamedTuple):
    """For data that is kept, it adds the `contents`, and the example as it would be `held` out."""

    layout: Layout
    square: Square
    held: Square | None = None

    def one(self, record: Record, name: str) -> Batch:
        picture = self.layout.picture(record, name)
        image = picture.open(self.square.at_least)
        example = self.square.entries(image) | picture.rest(image)
        if self.held:
            example["contents"] = np.array(content_of(record[self.layout.image]), np.uint64)
        if self.held and self.held != self.square:
            alike = self.held.at_least == self.square.at_least
            example["held"] = self.held(image if alike else picture.open(self.held.at_least))
        return example

    def join(self, decoded: list[Batch]) -> Batch:
        return stack(decoded)


@dataclass(frozen=True)
class _ByIndex(StoredImages):
    records: Records
    layout: Layout

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return self.records.is_remote

    def __len__(self) -> int:
        return len(self.records)

    def picture(self, index: int) -> Picture:
        return self.layout.picture(self.records[index], f"record {index} of {self.records.name}")

    def stamp(self) -> str:
        return self.records.stamp()


class ImageRecords(NamedTuple):
    """`classes` is empty where nothing states them."""

    found: RecordSet
    layout: Layout
    classes: Sequence[str]

    def as_data(self, intake: Intake, training: Square, evaluation: Square, keep: bool) -> Data:
        """In memory if `keep` and it fits, and otherwise decoded at each read."""
        intake.account()
        squares = {"train": training, "validation": evaluation, "test": evaluation}
        found, files, counts = self.found, dict(self.found.splits), self.found.counts
        size = sum(found.count(x) * math.prod(squares[x].shape) for x in files if x != "test")
        fields: dict[str, Any] = {"classes": tuple(self.classes)}
        if keep and size <= MAX_KEPT_BYTES:
            fields |= self._in_memory(intake, squares)
        else:
            self._check_start(intake)
            if "validation" not in files:
                held, counts = tenth(found.count("train")), {"test": counts.get("test", 0)}
                files["validation"], files["train"] = files["train"].divided(held)
                intake.held(held, found.count("train"), ", the first ones")
            compare_starts(intake, files["train"], files["validation"], self.layout.image)
        for split in files.keys() - fields.keys():
            count = None if intake.skips else counts.get(split) or None
            fields[split] = InRecords(
                files[split], _Decoder(self.layout, squares[split]), intake, count
            )
        streamed = fields["train"].remote() if isinstance(fields["train"], InRecords) else None
        return intake.data(**fields, streamed=streamed, fingerprint=found.fingerprint)

    def _check_start(self, intake: Intake) -> None:
        if not self.classes:
            raise InputError(
                f"{self.found.name} does not state its classes, and is not read whole to count "
                f"them. Name one on each line of a {CLASS_FILE} in the folder, and give that."
            )
        if not isinstance(self.layout, Labelled):
            return
        labels = [
            repr(x.get(self.layout.label)) for x in self.found.splits["train"].head(_SORTED_RUN)
        ]
        if labels == labels[:1] * _SORTED_RUN:
            problem = f"The first {_SORTED_RUN} records of {self.found.name} have one label"
            if "validation" not in self.found.splits:
                raise InputError(
                    f"{problem}, so the first ones cannot be held out for validation. Write the "
                    "records in random order, or add a validation split."
                )
            intake.notes.append(f"Warning: {problem}. Files sorted by class need a large buffer.")

    def _in_memory(self, intake: Intake, squares: Mapping[str, Square]) -> dict[str, Any]:
        def decoded(files: RecordFiles, square: Square) -> Batch:
            split = InRecords(
                files,
                _Decoder(
                    self.layout,
                    square,
                    square if "validation" in self.found.splits else squares["validation"],
                ),
                intake,
            )
            workers = machine.threads() if files.size > files.block_bytes else 0
            if not (examples := concatenate(list(split.one_pass(HOLD_OUT_MOST, workers)))):
                raise InputError(f"{name} has a split with no readable image. Add images.")
            return examples

        name, files = self.found.name, self.found.splits
        found: dict[str, Any] = {k: decoded(x, squares[k]) for k, x in files.items() if k != "test"}
        contents = [examples.pop("contents") for examples in found.values()]
        split_of = np.repeat(list(found), list(map(len, contents)))
        rows = intake.divide(split_of, np.concatenate(contents))
        intake.check_kept(len(split_of))
        if not self.classes:
            known, *others = (
                np.unique(examples["label"]).astype(str) for examples in found.values()
            )
            check_classes(known.tolist(), others[0].tolist() if others else (), name)
            if (largest := int(known[-1])) >= max(len(split_of), HOLD_OUT_MOST):
                raise InputError(f"{name} has labels up to {largest:,}. Number the classes from 0.")
            found["classes"] = tuple(map(str, range(largest + 1)))
        if "validation" not in files:
            held = pick(train := found["train"], rows["validation"])
            held["image"] = held.pop("held", held["image"])
            if not isinstance(squares["validation"], Squeezed):
                held.pop("size", None)
            train.pop("held", None)
            found |= {"train": pick(train, rows["train"]), "validation": held}
        return found


def labelled_records(intake: Intake, found: RecordSet) -> ImageRecords:
    """Finds the images, the labels and the classes by their usual names."""
    remedy = "If this is an archive of class folders, unpack it."
    image = found.field_among(IMAGE_FIELDS, "image", remedy)
    label = found.field_among(LABEL_FIELDS, "label", remedy)
    classes = found.splits["train"].files[0].classes(label)
    for file in (x for x in intake.files if x.name == CLASS_FILE):
        intake.reads([file])
        text = "".join(lines_of(io.BytesIO(file.read()), file, None))
        if not all(classes := list(map(tidy, text.strip().splitlines()))):
            raise InputError(f"{file} has a blank line among its classes. Take it out.")
    splits = {split: files.using(image, label) for split, files in found.splits.items()}
    # A test split often has no labels, and nothing depends on it.
    if "test" in splits and splits["test"].head(1)[0].get(label) in (None, -1, b"-1"):
        del splits["test"]
    layout = Labelled(image, label, len(classes), tuple(classes))
    return ImageRecords(replace(found, splits=splits), layout, classes)


def labelled_tfds(intake: Intake, dataset: Dataset, order: str) -> ImageSet | ImageRecords:
    features = import_tfds().features
    image = _feature(dataset, features.Image, "image")
    label = _feature(dataset, features.ClassLabel, "label")
    # Where a test split's labels are secret, as ImageNet's are, TFDS gives -1 for each.
    secret = "test" in dataset.splits and dataset.splits["test"].in_blocks.head(1)[0][label] < 0
    used = dataset.by_split(intake, ("train", "validation", "test")[: 3 - secret])
    classes = dataset.features[label].names
    return from_tfds(dataset, used, Labelled(image, label, len(classes)), classes, order)


def from_tfds(
    dataset: Dataset,
    used: Mapping[str, Records],
    layout: Layout,
    classes: Sequence[str],
    order: str,
) -> ImageSet | ImageRecords:
    if used["train"].reads_blocks(order):
        return ImageRecords(dataset.record_set(used), layout, classes)
    return ImageSet({k: _ByIndex(x, layout) for k, x in used.items()}, classes, dataset.fingerprint)


def _feature(dataset: Dataset, kind: Any, usual: str) -> str:
    names = [name for name, feature in dataset.features.items() if isinstance(feature, kind)]
    preferred = [name for name in (*(dataset.supervised_keys or ()), usual) if name in names]
    if not preferred and len(names) != 1:
        raise InputError(
            f"Cannot tell which feature of {dataset.name} is the {usual}: it has "
            f"{', '.join(sorted(dataset.features.keys()))}. Choose a data set for image "
            "classification, or pick the features in a workload file with `open_dataset`."
        )
    return (preferred or names)[0]


def _label_in_json(content: bytes | str) -> object:
    try:
        described = json.loads(content)
        return next((described[name] for name in LABEL_FIELDS if name in described), None)
    except (ValueError, TypeError):
        return None
