"""Detection data from a TFDS data set with the features of `coco/2017`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from echo_bench.data.detection.objects import Annotated, Objects
from echo_bench.data.images.decode import open_image
from echo_bench.data.images.labelled import split_called
from echo_bench.data.tfds.dataset import Dataset, Records
from echo_bench.errors import InputError

# Counting would take a pass over all records. COCO's fullest image has fewer.
MAX_OBJECTS = 100
OBJECT_FEATURES = ("bbox", "label", "is_crowd", "area")


@dataclass(frozen=True)
class RecordScenes:
    """One split."""

    records: Records
    most_objects: int = MAX_OBJECTS

    def __len__(self) -> int:
        return len(self.records)

    def read(self, index: int, at_least: int) -> tuple[Image.Image, Objects]:
        record = self.records[index]
        name = f"in record {index} of {self.records.name}"
        if file := record.get("image/filename"):
            name = f"{file.decode(errors='replace')} {name}"
        boxes, labels, crowd, areas = (np.asarray(record["objects"][x]) for x in OBJECT_FEATURES)
        # TFDS gives y before x.
        objects = Objects(boxes.reshape(-1, 4)[:, [1, 0, 3, 2]], labels, crowd, areas).visible()
        if len(objects) > self.most_objects:
            raise InputError(
                f"The image {name} has {len(objects):,} boxes, over the limit of "
                f"{self.most_objects} for TFDS. Give the data as COCO JSON, which allows more."
            )
        return open_image(record["image"], name, at_least), objects

    def stored(self, index: int) -> object:
        return self.records[index]

    def streamed(self) -> Any:
        return self if self.records.is_remote else None

    def stamp(self) -> str:
        return self.records.stamp()


def read_tfds_objects(dataset: Dataset) -> Annotated:
    features = dataset.features.get_tensor_info()
    objects = features.get("objects")
    present = {*features, *(f"objects/{x}" for x in (objects if isinstance(objects, dict) else ()))}
    wanted = ("image", *(f"objects/{name}" for name in OBJECT_FEATURES))
    if missing := [name for name in wanted if name not in present]:
        raise InputError(
            f"The TFDS data set {dataset.name} lacks the features {', '.join(missing)}. "
            "Choose one that is laid out like coco/2017."
        )
    splits = {split_called(name): RecordScenes(x) for name, x in dataset.splits.items()}
    if "train" not in splits:
        raise InputError(
            f"The TFDS data set {dataset.name} has no train split, only "
            f"{', '.join(dataset.splits) or 'empty ones'}. Choose another."
        )
    classes = dataset.features["objects"]["label"].names
    return Annotated(splits["train"], splits.get("validation"), classes, dataset.fingerprint)
