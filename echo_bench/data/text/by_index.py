"""TFDS text in the order of a shuffle of all its records, each fetched on its own."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from echo_bench.data import processes
from echo_bench.data.batch import Batch, count, in_chunks
from echo_bench.data.records.decoding import Decoder, Skipping, decode_all
from echo_bench.data.records.file import Record
from echo_bench.data.splits import Chunks, Reading, Split, shuffled
from echo_bench.data.tfds.dataset import Records
from echo_bench.data.threads import in_threads
from echo_bench.errors import InputError

_RECORDS_A_TASK = 32
_TASKS_A_MARK = 128


class ByIndex(Split):
    """Each record gives the examples that it fills. `marks` counts them every 4,096 records."""

    def __init__(
        self, records: Records, indices: range, decoder: Decoder, skipping: Skipping
    ) -> None:
        self._records, self._indices = records, indices
        self._decoder, self._skipping = decoder, skipping

    def prepare(self, workers: int) -> None:
        processes.start(workers)

    def stream(self, reading: Reading) -> Chunks:
        return self._stream_before(reading, 0)[1]

    def one_pass(self, chunk_size: int, workers: int = 0) -> Iterator[Batch]:
        starts = range(0, len(self._indices), _RECORDS_A_TASK)
        tasks = (self._indices[start : start + _RECORDS_A_TASK] for start in starts)
        with closing(self._read(tasks, Reading(0, chunk_size, workers=workers))) as results:
            for examples in results:
                yield from in_chunks(examples, chunk_size)

    def _stream_before(self, reading: Reading, position: int) -> tuple[int, Chunks]:
        marks = self.marks.setdefault(f"{reading.seed} {reading.shard}/{reading.shards}", [0])
        mark = int(np.searchsorted(marks, position, "right")) - 1

        def stream(first: int, seen: int) -> Chunks:
            order = shuffled(self._indices, reading)
            starts = itertools.count(first * _RECORDS_A_TASK, _RECORDS_A_TASK)
            tasks = ([order[at] for at in range(x, x + _RECORDS_A_TASK)] for x in starts)
            with closing(self._read(tasks, reading)) as results:
                for done, examples in enumerate(results, first + 1):
                    seen += count(examples) if examples else 0
                    if done == len(marks) * _TASKS_A_MARK:
                        marks.append(seen)
                    yield from in_chunks(examples, reading.chunk_size)

        return marks[mark], stream(mark * _TASKS_A_MARK, marks[mark])

    def _read(self, tasks: Iterable[Iterable[int]], reading: Reading) -> Chunks:
        def tokenize(indices: Iterable[int]) -> Batch:
            with reading.on_clock():
                fetched = [self._fetch(int(index)) for index in indices]
                examples, problems = processes.call(
                    reading.workers, decode_all, self._decoder, fetched
                )
            self._skipping.add(problems)
            return examples

        return in_threads(tokenize, tasks, reading.workers)

    def _fetch(self, index: int) -> "_Fetched":
        name = self._records.name_of(index)
        try:
            return _Fetched(name, self._records[index])
        except InputError as error:
            return _Fetched(name, error)


class _Fetched:
    def __init__(self, name: str, outcome: Any) -> None:
        self.name, self._outcome = name, outcome

    def parse(self) -> Record:
        if isinstance(self._outcome, InputError):
            raise self._outcome
        return self._outcome
