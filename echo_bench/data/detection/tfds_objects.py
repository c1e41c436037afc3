"""Detection data from a TFDS data set with the features of `coco/2017`."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from echo_bench.data.batch import Batch
from echo_bench.data.detection.objects import Objects
from echo_bench.data.images.in_records import ImageRecords, Layout
from echo_bench.data.images.stored import ImageSet
from echo_bench.data.images.tfds_images import image_set
from echo_bench.data.records.file import Record
from echo_bench.data.tfds.dataset import Dataset
from echo_bench.errors import InputError

# Counting would take a pass over all records. COCO's fullest image has fewer.
MAX_OBJECTS = 100
OBJECT_FEATURES = ("bbox", "label", "is_crowd", "area")


def read_tfds_objects(dataset: Dataset, order: str) -> ImageSet | ImageRecords:
    features = dataset.features.get_tensor_info()
    objects = features.get("objects")
    present = {*features, *(f"objects/{x}" for x in (objects if isinstance(objects, dict) else ()))}
    wanted = ("image", *(f"objects/{name}" for name in OBJECT_FEATURES))
    if missing := [name for name in wanted if name not in present]:
        raise InputError(
            f"The TFDS data set {dataset.name} lacks the features {', '.join(missing)}. "
            "Choose one that is laid out like coco/2017."
        )
    used = {split: x for split, x in dataset.by_split().items() if split != "test"}
    classes = dataset.features["objects"]["label"].names
    return image_set(dataset, used, _WithObjects("image"), classes, order)


@dataclass(frozen=True)
class _WithObjects(Layout):
    def rest(self, record: Record, name: str, image: Image.Image) -> Batch:
        # TFDS's parser nests the features, and ours does not.
        found = record.get("objects") or {x: record[f"objects/{x}"] for x in OBJECT_FEATURES}
        boxes, labels, crowd, areas = (np.atleast_1d(found[x]) for x in OBJECT_FEATURES)
        # TFDS gives y before x.
        objects = Objects(boxes.reshape(-1, 4)[:, [1, 0, 3, 2]], labels, crowd, areas).visible()
        if len(objects) > MAX_OBJECTS:
            raise InputError(
                f"The image {name} has {len(objects):,} boxes, over the limit of {MAX_OBJECTS} for "
                "TFDS. Give the data as COCO JSON, which allows more."
            )
        return objects.entries(MAX_OBJECTS)
