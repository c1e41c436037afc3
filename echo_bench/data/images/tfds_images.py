"""Finds the images and labels in a TFDS data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from echo_bench.data.images.in_records import ImageRecords, Labelled, Layout
from echo_bench.data.images.stored import ImageSet, Picture, StoredImages
from echo_bench.data.tfds.dataset import Dataset, Records
from echo_bench.data.tfds.prepare import import_tfds
from echo_bench.errors import InputError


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

    def stored(self, index: int) -> object:
        return self.records[index]

    def stamp(self) -> str:
        return self.records.stamp()


def read_tfds_images(dataset: Dataset, order: str) -> ImageSet | ImageRecords:
    tfds = import_tfds()
    image = _feature(dataset, tfds.features.Image, "image")
    label = _feature(dataset, tfds.features.ClassLabel, "label")
    classes, used = dataset.features[label].names, dataset.by_split()
    # Where a test split's labels are secret, as ImageNet's are, TFDS gives -1 for each.
    if "test" in used and used["test"].in_blocks.head(1)[0][label] < 0:
        del used["test"]
    return image_set(dataset, used, Labelled(image, label, len(classes)), classes, order)


def image_set(
    dataset: Dataset,
    used: Mapping[str, Records],
    layout: Layout,
    classes: Sequence[str],
    order: str,
) -> ImageSet | ImageRecords:
    found = dataset.record_set(used)
    if used["train"].reads_blocks(order):
        return ImageRecords(found, layout, classes)
    splits = {split: _ByIndex(x, layout) for split, x in used.items()}
    return ImageSet(splits, classes, found.fingerprint, found.notes, found.sources)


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
