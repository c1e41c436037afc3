"""Loaders over one data set. All read and decode with the same code, and differ in the rest."""

import importlib
import importlib.util
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import grain
import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.splits import Indexed
from echo_bench.data.splits.indexed import Arrays
from echo_bench.echoing.arm import Arm
from echo_bench.training.input.pipeline import Pipeline

# `(source, batch size, workers) ->` batches, for longer than anyone measures.
Loader = Callable[[Indexed, int, int], Iterator[Any]]

_PLANNED_EXAMPLES = 1 << 16


def installed() -> dict[str, Loader]:
    """It imports them, which is then no part of a start-up time."""
    loaders: dict[str, Loader] = {"echo-bench": _ours, "Grain": _grain}
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch.utils.data")
        loaders["PyTorch"] = _pytorch
    if importlib.util.find_spec("tensorflow"):
        # It would take the accelerator's memory from the step.
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")
        loaders["tf.data"] = _tf_data
    return loaders


def _ours(source: Indexed, batch_size: int, workers: int) -> Iterator[Any]:
    for each in Pipeline(Arm(), batch_size, 1, workers=workers).batches(source, 0):
        yield each.batch


def _grain(source: Indexed, batch_size: int, workers: int) -> Iterator[Any]:
    batches = grain.MapDataset.source(_Batches(source, batch_size)).repeat()
    yield from batches.to_iter_dataset(grain.ReadOptions(workers, 2 * workers))


def _pytorch(source: Indexed, batch_size: int, workers: int) -> Iterator[Any]:
    # PyTorch warns of many workers, and JAX of any fork, though the workers never call it.
    with warnings.catch_warnings(action="ignore"):
        loader = importlib.import_module("torch.utils.data").DataLoader(
            _Batches(source, batch_size), None, num_workers=workers, persistent_workers=workers > 0
        )
        first = iter(loader)
    yield from first
    while True:
        yield from loader


def _tf_data(source: Indexed, batch_size: int, workers: int) -> Iterator[Any]:
    tf = importlib.import_module("tensorflow")
    names, types = list(source.sample), [x.dtype for x in source.sample.values()]
    arrays = source.take(np.arange(source.size)) if type(source.source) is Arrays else {}
    tensors = {name: tf.constant(values) for name, values in arrays.items()}

    def read(rows: Any) -> Any:
        if tensors:
            return {name: tf.gather(values, rows) for name, values in tensors.items()}
        columns = tf.numpy_function(lambda x: list(source.take(x).values()), [rows], types)
        return dict(zip(names, columns, strict=True))

    rows = tf.data.Dataset.from_tensor_slices(_Batches(source, batch_size).rows).repeat()
    batches = rows.map(read, num_parallel_calls=workers or None)
    yield from (batches.prefetch(2) if workers else batches).as_numpy_iterator()


class _Batches:
    """Whole batches by index, the fastest way to use each loader, in the order that ours has."""

    def __init__(self, source: Indexed, batch_size: int) -> None:
        block = source.block or 1
        count = max(_PLANNED_EXAMPLES // batch_size, 16)
        blocks = count * batch_size // block + 1
        starts = np.random.default_rng(0).integers(source.size, size=blocks)
        rows = (starts[:, None] + np.arange(block)).ravel() % source.size
        self.rows = rows[: count * batch_size].reshape(count, batch_size)
        self._source = source

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Batch:
        return self._source.take(self.rows[index])
