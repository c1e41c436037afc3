"""Exact evaluation: every validation example counts once, and padding never does."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.splits import Split
from echo_bench.echoing.buffer import rebatch, row_bytes
from echo_bench.training import devices, hosts
from echo_bench.training.read_once import ReadOnce
from echo_bench.training.step import State, in_field

# A validation set up to this size stays on the devices.
_MOST_KEPT_BYTES = 256_000_000
_LONG_PASS_SECONDS = 300
_log = logging.getLogger(__name__)

Measured = tuple[Callable[..., Any], State]
Metrics = dict[str, float]


class Evaluator:
    """Evaluates any number of trials in one pass over a split."""

    def __init__(
        self,
        split: Split,
        summarize: Callable[[Mapping[str, np.ndarray]], Mapping[str, float]],
        batch_size: int,
        workers: int,
    ) -> None:
        self.split = split
        self._summarize = summarize
        self._share = ReadOnce(split, hosts.index(), hosts.count(), workers)
        wanted = min(batch_size, split.size or batch_size)
        self.batch_size = -(-wanted // devices.count()) * devices.count() // hosts.count()
        self._kept: list[tuple[Any, int]] = []

    def __call__(self, trials: Sequence[Measured], batches: int | None = None) -> list[Metrics]:
        """Each trial's metrics, over the whole split or its first `batches`."""
        parts: list[list[dict[str, np.ndarray]]] = [[] for _ in trials]
        for batch, count in itertools.islice(self._kept or self._read(), batches):
            # Everything is queued before anything is fetched, so the devices stay busy.
            results = [devices.settle(measure(batch, state)) for measure, state in trials]
            for rows, result in zip(parts, jax.device_get(results), strict=True):
                rows.append({name: devices.collect(x)[:count] for name, x in result.items()})
        by_trial = zip(*hosts.gather(parts), strict=True)
        return [self._metrics([part for host in shares for part in host]) for shares in by_trial]

    def of_batch(self, trial: Measured, batch: Batch) -> Metrics:
        """A trial's metrics over `batch_size` examples, on this host alone."""
        measure, state = trial
        rows = measure(devices.spread(batch), state)
        return self._metrics([{name: devices.collect(x) for name, x in rows.items()}])

    def first_batch(self) -> list[Any]:
        """A list of one batch, or of none if this host has no share of the split."""
        return [batch for batch, _ in itertools.islice(self._kept or self._read(), 1)]

    def _metrics(self, parts: list[dict[str, np.ndarray]]) -> Metrics:
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        with in_field("task.summarize"), np.errstate(all="ignore"):
            return {name: float(value) for name, value in self._summarize(rows).items()}

    def _chunks(self) -> Iterator[Batch]:
        start, warned = time.monotonic(), self.split.size is not None
        with in_field("data"):
            for chunk in self._share.chunks(self.batch_size):
                yield chunk
                if not warned and time.monotonic() - start > _LONG_PASS_SECONDS:
                    warned = True
                    _log.info("Still evaluating. A validation iterable must end: do not repeat it.")

    def _read(self) -> Iterator[tuple[Any, int]]:
        names, size = list(self.split.sample), self.batch_size
        chunks = self._chunks()
        room = _MOST_KEPT_BYTES // (size * row_bytes(self.split.sample.values()))
        kept = []
        for columns in rebatch(([chunk[name] for name in names] for chunk in chunks), size, names):
            count = len(columns[0])
            if count < size:
                columns = [column[np.arange(size) % count] for column in columns]
            batch = devices.spread(dict(zip(names, columns, strict=True)))
            room -= 1
            if room >= 0:
                kept.append((batch, count))
            else:
                kept.clear()
            yield batch, count
        self._kept = kept
