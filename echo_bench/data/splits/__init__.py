"""The two kinds of split, and which of them a workload's data is."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from echo_bench.data.dataset import as_batch
from echo_bench.data.splits.generators import Examples, Generators
from echo_bench.data.splits.indexed import Arrays, InBlocks, Indexed, Source
from echo_bench.data.splits.ragged import MaxLengths, PaddedExamples, padded, ragged
from echo_bench.data.splits.split import Batches, Chunks, Marks, OnClock, Reading, Split
from echo_bench.data.splits.stored import StoredArrays
from echo_bench.errors import InputError

__all__ = [
    "Batches",
    "Chunks",
    "Indexed",
    "Marks",
    "OnClock",
    "Reading",
    "Split",
    "StoredArrays",
    "as_split",
]


def as_split(source: object, max_lengths: MaxLengths | None = None) -> Split:
    """Wraps any of the forms that `Data` accepts."""
    if isinstance(source, tuple) and len(source) == 2:
        source = {"input": source[0], "label": source[1]}
    if isinstance(source, Mapping) and any(map(_is_stored, source.values())):
        source = StoredArrays(source)
    if isinstance(source, Mapping):
        block = source.block if isinstance(source, InBlocks) else 1
        return Indexed(
            ragged(source, max_lengths) if max_lengths else Arrays(as_batch(source), block)
        )
    if max_lengths:
        return _padding(as_split(source), max_lengths)
    if isinstance(source, Split):
        return source
    if isinstance(source, Examples):
        return source.split()
    kind = type(source).__name__
    if isinstance(source, str | bytes | np.ndarray):
        raise InputError(f"it is a bare {kind}. Give a dict or a pair of arrays.")
    if isinstance(source, Source) and _has_length(source):
        return Indexed(source)
    if isinstance(source, Iterator):
        raise InputError(
            "it is an iterator, which can be read only once. Pass the function that makes it."
        )
    if isinstance(source, Iterable):
        return Batches(lambda: source)
    if callable(source):
        return Batches(source)
    raise InputError(f"it is a {kind}. Give arrays, an indexable source or batches.")


def _has_length(source: Source) -> bool:
    try:
        len(source)
    except (TypeError, NotImplementedError):
        return False
    return True


def _is_stored(values: object) -> bool:
    """The arrays of NumPy, pandas and the frameworks are in memory."""
    held = any(hasattr(values, name) for name in ("__dlpack__", "iloc", "numpy"))
    is_array = hasattr(values, "shape") and hasattr(values, "__getitem__")
    return is_array and not held and not isinstance(values, np.generic)


def _padding(split: Split, max_lengths: MaxLengths) -> Split:
    """An indexable source or an iterable of batches, which pads as it reads."""
    if isinstance(split, Indexed) and not split.gathers:
        return Indexed(PaddedExamples(split.source, max_lengths))
    finish = partial(padded, max_lengths=max_lengths, what="a batch")
    if isinstance(split, Generators):
        return replace(split, finish=finish)
    if not isinstance(split, Batches):
        raise InputError("a built-in reader made it, so leave out `max_lengths`.")
    return Batches(split.restart, finish, split.single)
