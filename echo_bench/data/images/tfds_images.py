"""Finds the images and labels in a TFDS data set."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from echo_bench.data.images.decode import open_image
from echo_bench.data.images.labelled import Labelled, split_called
from echo_bench.data.tfds.dataset import Dataset, Records
from echo_bench.data.tfds.prepare import import_tfds
from echo_bench.errors import InputError


@dataclass(frozen=True)
class ImageRecords:
    """One split, with the names of its image and label features."""

    records: Records
    image: str
    label: str

    def __len__(self) -> int:
        return len(self.records)

    def read(self, index: int, at_least: int) -> tuple[Image.Image, int]:
        record = self.records[index]
        name = f"in record {index} of {self.records.name}"
        if file := record.get("file_name") or record.get("image/filename"):
            name = f"{file.decode(errors='replace')} {name}"
        if record[self.label] < 0:
            raise InputError(f"The image {name} has no label. Use a data set that has labels.")
        return open_image(record[self.image], name, at_least), record[self.label]

    def stored(self, index: int) -> object:
        return self.records[index]

    def streamed(self) -> Any:
        return self if self.records.is_remote else None

    def stamp(self) -> str:
        return self.records.stamp()


def read_tfds_splits(dataset: Dataset) -> Labelled:
    tfds = import_tfds()
    image = _feature(dataset, tfds.features.Image, "image")
    label = _feature(dataset, tfds.features.ClassLabel, "label")
    splits = {
        split: ImageRecords(records, image, label)
        for name, records in dataset.splits.items()
        if (split := split_called(name))
    }
    if "train" not in splits:
        raise InputError(
            f"The TFDS data set {dataset.name} has no train split, only "
            f"{', '.join(dataset.splits) or 'empty ones'}. Choose another, or delete its folder "
            "and prepare it with the training files in place."
        )
    return Labelled(splits, dataset.features[label].names, dataset.fingerprint)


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
