"""The kinds of split, and which of them a workload's data is."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from echo_bench.data.batch import as_batch
from echo_bench.data.splits.batches import Batches
from echo_bench.data.splits.indexed import (
    Arrays,
    Decoding,
    Gathered,
    InBlocks,
    Indexable,
    Indexed,
    shuffled,
)
from echo_bench.data.splits.ragged import MaxLengths, Ragged, padding, ragged
from echo_bench.data.splits.split import Chunks, Marks, OnClock, Reading, Split
from echo_bench.errors import InputError

__all__ = [
    "Arrays",
    "Batches",
    "Chunks",
    "Decoding",
    "Gathered",
    "InBlocks",
    "Indexable",
    "Indexed",
    "Marks",
    "OnClock",
    "Ragged",
    "Reading",
    "Split",
    "as_split",
    "shuffled",
]


def as_split(source: Any, max_lengths: MaxLengths | None = None) -> Split:
    """Wraps any of the forms that `Data` accepts."""
    pair = isinstance(source, tuple) and len(source) == 2
    if max_lengths and (pair or isinstance(source, Mapping)):
        return ragged({"input": source[0], "label": source[1]} if pair else source, max_lengths)
    if max_lengths:
        return padding(as_split(source), max_lengths)
    if isinstance(source, Split):
        return source
    if isinstance(source, Mapping) or pair:
        return Arrays(as_batch(source), source.block if isinstance(source, InBlocks) else 1)
    if isinstance(source, str | bytes | np.ndarray):
        raise InputError(f"it is a bare {type(source).__name__}. Give a dict or a pair of arrays.")
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and _has_length(source):
        return Indexable(source)
    if isinstance(source, Iterator):
        raise InputError(
            "it is an iterator, which can be read only once. Pass the function that makes it."
        )
    if isinstance(source, Iterable):
        return Batches(lambda: source)
    if callable(source):
        return Batches(source)
    raise InputError(
        f"it is a {type(source).__name__}. Give arrays, an indexable source or batches."
    )


def _has_length(source: Any) -> bool:
    try:
        len(source)
    except (TypeError, NotImplementedError):
        return False
    return True
