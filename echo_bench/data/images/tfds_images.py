"""Finds the images and labels in a TFDS data set."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PIL import Image

from echo_bench.data.batch import Batch
from echo_bench.data.images.decode import open_image
from echo_bench.data.images.stored import ImageSet, StoredImages, labelled
from echo_bench.data.tfds.dataset import Dataset, Records
from echo_bench.data.tfds.prepare import import_tfds
from echo_bench.errors import InputError

# The rest of an example, from its record, its image and what messages call it.
Rest = Callable[[dict[str, Any], Image.Image, str], Batch]


class ImageRecords(StoredImages):
    """One split, whose images are in the records' `feature`."""

    def __init__(self, records: Records, feature: str, rest: Rest) -> None:
        self._records, self._feature, self._rest = records, feature, rest
        self.remote = records.is_remote

    def __len__(self) -> int:
        return len(self._records)

    def read(self, index: int, at_least: int) -> tuple[Image.Image, Batch]:
        record = self._records[index]
        name = f"in record {index} of {self._records.name}"
        if file := record.get("file_name") or record.get("image/filename"):
            name = f"{file.decode(errors='replace')} {name}"
        image = open_image(record[self._feature], name, at_least)
        return image, self._rest(record, image, name)

    def stored(self, index: int) -> object:
        return self._records[index]

    def stamp(self) -> str:
        return self._records.stamp()


def read_tfds_images(dataset: Dataset) -> ImageSet:
    tfds = import_tfds()
    image = _feature(dataset, tfds.features.Image, "image")
    label = _feature(dataset, tfds.features.ClassLabel, "label")

    def rest(record: dict[str, Any], _: Image.Image, name: str) -> Batch:
        if record[label] < 0:
            raise InputError(f"The image {name} has no label. Use a data set that has labels.")
        return labelled(record[label])

    used = dataset.by_split()
    # Where a test split's labels are secret, as ImageNet's are, TFDS gives -1 for each.
    if "test" in used and used["test"][0][label] < 0:
        del used["test"]
    return image_set(dataset, used, image, rest, dataset.features[label].names)


def image_set(
    dataset: Dataset, used: Mapping[str, Records], feature: str, rest: Rest, classes: Sequence[str]
) -> ImageSet:
    splits = {split: ImageRecords(x, feature, rest) for split, x in used.items()}
    sources = {split: x.name for split, x in used.items()}
    return ImageSet(splits, classes, dataset.fingerprint, dataset.notes(used), sources)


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
