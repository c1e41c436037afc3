"""Random examples in the shapes that the readers give, to run a model without its data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.dataset import Data
from echo_bench.data.detection.load import MAX_TFDS_OBJECTS
from echo_bench.data.mri.masks import fixed_mask
from echo_bench.data.speech.features import LogMel

_TRAINING, _VALIDATION = 64, 8
_ALL = _TRAINING + _VALIDATION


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
        rows = (count, MAX_TFDS_OBJECTS)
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
    shape = (_ALL, sequence_length)
    tokens = np.random.default_rng(0).integers(1, vocabulary_size, shape, np.uint16)
    info = {"vocabulary_size": vocabulary_size, "sequence_length": sequence_length}
    return _divided({"tokens": tokens}, info=info)


def rows(numbers: int, categories: int, ids: int, label_type: type) -> Data:
    """Enough of them for the large batches of click models."""
    random, count = np.random.default_rng(0), 1024 * _TRAINING
    examples = {
        "numbers": random.random((count, numbers), np.float32),
        "categories": random.integers(ids, size=(count, categories), dtype=np.int32),
        "label": random.integers(2, size=count).astype(label_type),
    }
    info = {"numbers": numbers, "categories": categories, "ids": ids}
    return _divided(examples, classes=("0", "1"), info=info)


def molecules(outputs: int) -> Data:
    """Each has the 26 atoms and 56 edges of an average one."""
    random = np.random.default_rng(0)
    examples = {"labels": (np.indices((_ALL, outputs)).sum(axis=0) % 2).astype(np.int8)}
    for name, length, width in (("nodes", 26, 9), ("edges", 56, 3), ("links", 56, 2)):
        values = random.integers(8, size=(_ALL, length, width), dtype=np.uint8)
        examples |= _with_lengths(name, values)
    return _divided(examples, info={"node_features": 9, "edge_features": 3, "outputs": outputs})


def slices(size: int) -> Data:
    random = np.random.default_rng(0)
    examples = _with_lengths("kspace", random.standard_normal((_ALL, size, size, 2), np.float32))
    examples["target"] = random.random((_ALL, size, size), np.float32)
    examples["mask"] = np.tile(fixed_mask(size, size), (_ALL, 1))
    return _divided(examples | {"peak": np.ones(_ALL, np.float32)})


def clips(sample_rate: int, seconds: float, vocabulary_size: int, bins: int) -> Data:
    shape = _ALL, int(sample_rate * seconds)
    audio = np.random.default_rng(0).integers(-9, 10, shape, np.int16)
    data = _sentences({"tokens": int(3 * seconds)}, vocabulary_size, _with_lengths("audio", audio))
    return replace(data, info={**data.info, "features": LogMel(sample_rate, bins)})


def translations(length: int, vocabulary_size: int) -> Data:
    return _sentences({"source": length, "target": length}, vocabulary_size, {})


def _sentences(lengths: Mapping[str, int], vocabulary_size: int, examples: Batch) -> Data:
    random = np.random.default_rng(0)
    for name, length in lengths.items():
        tokens = random.integers(2, vocabulary_size, (_ALL, length), np.uint16)
        examples |= _with_lengths(name, tokens)
    info = {"vocabulary_size": vocabulary_size, "decode": np.array2string, "references": ["a b"]}
    return _divided(examples | {"reference": np.zeros(_ALL, np.int32)}, info=info)


def _with_lengths(name: str, values: np.ndarray) -> Batch:
    return {name: values, f"{name}_length": np.full(len(values), values.shape[1], np.int32)}


def _divided(examples: Batch, **facts: Any) -> Data:
    train = {name: values[:-_VALIDATION] for name, values in examples.items()}
    return Data(train, {name: values[-_VALIDATION:] for name, values in examples.items()}, **facts)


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
