"""Exact evaluation: every validation example counts once, and padding never does."""

import itertools
import logging
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import IO

import jax
import numpy as np

from echo_bench.data.cache import cache_folder
from echo_bench.data.dataset import Batch, concatenate, pick
from echo_bench.data.splits import Indexed, Split
from echo_bench.echoing.buffer import rebatch, row_bytes
from echo_bench.models.task import DeviceBatch
from echo_bench.training import devices, hosts
from echo_bench.training.step import State, in_field

# A validation set up to this size stays on the devices.
_MOST_KEPT_BYTES = 256_000_000
# A larger one stays decoded on the disk, if it takes at most this share of the free room.
_DISK_SHARE = 0.5
_LONG_PASS_SECONDS = 300
_log = logging.getLogger(__name__)

Measured = tuple[Callable[[DeviceBatch, State], DeviceBatch], State]
Metrics = dict[str, float]
Each = Callable[[Callable[[Measured], DeviceBatch], Sequence[Measured]], Iterable[DeviceBatch]]


class Evaluator:
    """Evaluates any number of trials in one pass over a split."""

    def __init__(
        self,
        split: Split,
        summarize: Callable[[Batch], Mapping[str, float]],
        batch_size: int,
        workers: int,
    ) -> None:
        self.split, self._summarize, self._workers = split, summarize, workers
        wanted = min(batch_size, split.size or batch_size)
        self.batch_size = -(-wanted // devices.count()) * devices.count() // hosts.count()
        self._kept: list[tuple[DeviceBatch, int]] = []
        # The file has no name, and goes with the process.
        self._file: IO[bytes] | None = None
        self._worth_a_file = not (isinstance(split, Indexed) and split.gathers)

    def __call__(self, trials: Sequence[Measured], batches: int | None = None) -> list[Metrics]:
        """Each trial's metrics, over the whole split or its first `batches`."""
        return self.metrics(self.rows(trials, batches))

    def rows(
        self, trials: Sequence[Measured], batches: int | None = None, each: Each = map
    ) -> list[Batch]:
        """What the trials' `measure` gives on this host's share of the split. `each` maps them."""
        parts: list[list[Batch]] = [[] for _ in trials]
        for batch, count in itertools.islice(self._kept or self._on_devices(), batches):
            # Everything is queued before anything is fetched, so the devices stay busy.
            results = list(each(partial(_measured, batch), trials))
            jax.copy_to_host_async(results)
            for rows, result in zip(parts, results, strict=True):
                rows.append(_fetched(result, count))
        return list(map(concatenate, parts))

    def metrics(self, rows: list[Batch]) -> list[Metrics]:
        """Each trial's, from the `rows` of all hosts."""
        return [self._metrics(concatenate(x)) for x in zip(*hosts.gather(rows), strict=True)]

    def of_batch(self, trial: Measured, batch: Batch) -> Metrics:
        """A trial's metrics over `batch_size` examples, on this host alone."""
        return self._metrics(_fetched(_measured(devices.spread(batch), trial), self.batch_size))

    def of_examples(self, trial: Measured, indices: np.ndarray) -> Batch:
        """The rows of up to `batch_size` of this host's examples, after a pass that kept them."""
        batch = pick(self._examples, np.resize(indices, self.batch_size))
        return _fetched(_measured(devices.spread(batch), trial), len(indices))

    @property
    def own_size(self) -> int:
        """How many examples this host has kept."""
        return sum(count for _, count in self._kept)

    @cached_property
    def _examples(self) -> Batch:
        return concatenate([_fetched(batch, count) for batch, count in self._kept])

    def first_batch(self) -> list[DeviceBatch]:
        """A list of one batch, or of none if this host has no share of the split."""
        return [batch for batch, _ in itertools.islice(self._kept or self._on_devices(), 1)]

    def _metrics(self, rows: Batch) -> Metrics:
        with in_field("task.summarize"), np.errstate(all="ignore"):
            return {name: float(value) for name, value in self._summarize(rows).items()}

    def _on_devices(self) -> Iterator[tuple[DeviceBatch, int]]:
        room, kept = _room(self.split), []
        for batch, count in full_batches(self._chunks(), list(self.split.sample), self.batch_size):
            yield (sent := (devices.spread(batch), count))
            kept.append(sent)
            if (room := room - self.batch_size) < 0:
                kept.clear()
        self._kept = kept

    def _chunks(self) -> Iterator[Batch]:
        """This host's share of the split, which is decoded only once if the disk has room."""
        if self._file:
            end, _ = self._file.seek(0, 2), self._file.seek(0)
            while self._file.tell() < end:
                yield pickle.load(self._file)
            return
        start, warned = time.monotonic(), self.split.size is not None
        share = self.split.one_part(hosts.index(), hosts.count(), self.batch_size, self._workers)
        with ExitStack() as unfinished, in_field("data"):
            file, room = None, 0.0
            with suppress(OSError):
                if self._worth_a_file:
                    room = _DISK_SHARE * shutil.disk_usage(folder := cache_folder()).free
                    file = unfinished.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))
            for chunk in share:
                if self._worth_a_file:
                    self._worth_a_file, content = False, pickle.dumps(chunk, 5)
                    with suppress(OSError):
                        if file and (room := room - len(content)) >= 0:
                            self._worth_a_file = file.write(content) == len(content)
                yield chunk
                if not warned and time.monotonic() - start > _LONG_PASS_SECONDS:
                    warned = True
                    _log.info("Still evaluating. A validation iterable must end: do not repeat it.")
            if self._worth_a_file:
                self._file, _ = file, unfinished.pop_all()


def stays_on_devices(split: Split, batch_size: int) -> bool:
    """Whether an evaluator keeps the split, on any number of hosts."""
    return split.size is not None and split.size + 2 * batch_size <= _room(split)


def _room(split: Split) -> int:
    return _MOST_KEPT_BYTES // row_bytes(split.sample.values())


def _measured(batch: DeviceBatch, trial: Measured) -> DeviceBatch:
    measure, state = trial
    return devices.settle(measure(batch, state))


def _fetched(batch: DeviceBatch, count: int) -> Batch:
    return {name: devices.collect(x)[:count] for name, x in batch.items()}


def full_batches(
    chunks: Iterator[Batch], names: list[str], size: int
) -> Iterator[tuple[Batch, int]]:
    """Batches of `size`, each with how many of its examples count. The last repeats its own."""
    for columns in rebatch(([chunk[name] for name in names] for chunk in chunks), size, names):
        if (count := len(columns[0])) < size:
            columns = [column[np.arange(size) % count] for column in columns]
        yield dict(zip(names, columns, strict=True)), count
