"""Random examples in the shapes that the readers give, to run a model without its data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.dataset import Data
from echo_bench.data.detection.tfds_objects import MAX_OBJECTS

_TRAINING, _VALIDATION = 64, 8


def images(train_size: int, eval_size: int, classes: int, grey: bool = False) -> Data:
    def labels(random: np.random.Generator, count: int) -> Batch:
        return {"label": random.integers(classes, size=count, dtype=np.int32)}

    return _with_images(train_size, eval_size, classes, 1 if grey else 3, labels)


def whole_images(train_size: int, eval_size: int, classes: int) -> Data:
    """As with `crop=whole`, for photos of 500 x 375."""
    data = images(train_size, eval_size, classes)
    return replace(data, train=data.train | {"size": np.full((_TRAINING, 2), (500, 375), np.int32)})


def boxes(train_size: int, eval_size: int, classes: int) -> Data:
    def objects(random: np.random.Generator, count: int) -> Batch:
        rows = (count, MAX_OBJECTS)
        corners = random.uniform(0, 0.5, (*rows, 2))
        labels = random.integers(classes, size=rows, dtype=np.int32)
        # COCO's images hold seven objects on average.
        labels[:, 7:] = -1
        return {
            "size": np.full((count, 2), 400, np.int32),
            "boxes": np.concatenate([corners, corners + 0.25], axis=-1, dtype=np.float32),
            "labels": labels,
            "crowd": np.zeros(rows, bool),
            "areas": np.full(rows, 100 * 100, np.float32),
        }

    return _with_images(train_size, eval_size, classes, 3, objects)


def text(vocabulary_size: int, sequence_length: int) -> Data:
    shape = (_TRAINING + _VALIDATION, sequence_length)
    tokens = np.random.default_rng(0).integers(1, vocabulary_size, shape, np.uint16)
    info = {"vocabulary_size": vocabulary_size, "sequence_length": sequence_length}
    return Data({"tokens": tokens[:_TRAINING]}, {"tokens": tokens[_TRAINING:]}, info=info)


def _with_images(
    train_size: int,
    eval_size: int,
    classes: int,
    channels: int,
    rest: Callable[[np.random.Generator, int], Batch],
) -> Data:
    random = np.random.default_rng(0)
    train, validation = (
        {"image": random.integers(256, size=(count, size, size, channels), dtype=np.uint8)}
        | rest(random, count)
        for count, size in ((_TRAINING, train_size), (_VALIDATION, eval_size))
    )
    return Data(train, validation, classes=tuple(map(str, range(classes))))
