"""Splits that fetch their examples from remote storage at every read, in their copy's order."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.data.batch import Batch, as_batch, stack
from echo_bench.data.origins import Origin, origin_of
from echo_bench.data.splits import Gathered, InBlocks, Indexable, Split

# Rows this close are fetched in one request, with the held-out ones between them.
_MOST_SKIPPED_ROWS = 16


def streamed_source(source: Any, local: Any) -> Split:
    """`source`, which fetches an example a call, in the order that the split `local` has."""
    return _Examples(source) if isinstance(local, dict) else Indexable(source)


def streamed_rows(file: Path, rows: np.ndarray, local: InBlocks) -> Split | None:
    """The images of `local`, which are these rows of the bytes at the end of a copied file."""
    origin = origin_of(file)
    return _Rows(origin, file, rows, local) if origin and origin.reads_parts() else None


class _Streamed(Gathered):
    def _identity(self) -> Iterable[np.ndarray]:
        return self.sample.values()


class _Examples(_Streamed):
    def __init__(self, source: Any) -> None:
        self.source = source
        self.size = len(source)

    def take(self, rows: np.ndarray) -> Batch:
        return stack([as_batch(self.source[row]) for row in rows.tolist()])


class _Rows(_Streamed):
    """The labels are a byte each, and come from the copy."""

    def __init__(self, origin: Origin, file: Path, rows: np.ndarray, local: InBlocks) -> None:
        self.size, self.block = len(rows), local.block
        self._origin, self._rows = origin, rows
        self._labels, self._shape = local["label"], local["image"].shape[1:]
        with file.open("rb") as opened:
            self._header = 4 + 4 * opened.read(4)[3]

    def take(self, rows: np.ndarray) -> Batch:
        wanted, size = self._rows[rows], math.prod(self._shape)
        gaps = np.diff(wanted)
        parts = []
        for run in np.split(wanted, np.flatnonzero((gaps < 0) | (gaps > _MOST_SKIPPED_ROWS)) + 1):
            start, stop = (self._header + int(row) * size for row in (run[0], run[-1] + 1))
            fetched = np.frombuffer(self._origin.read(start, stop), np.uint8)
            parts.append(fetched.reshape(-1, *self._shape)[run - run[0]])
        return {"image": np.concatenate(parts), "label": self._labels[rows]}
