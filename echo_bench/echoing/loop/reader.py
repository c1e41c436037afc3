"""Takes an epoch's batches from the source, in a thread wherever that helps."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from echo_bench.echoing import generators
from echo_bench.echoing.buffer import Columns
from echo_bench.echoing.loop.memories import Buffered
from echo_bench.echoing.loop.source import END, Mark, Source
from echo_bench.echoing.options import Options
from echo_bench.echoing.prefetch import Prefetch

# Handing a batch from thread to thread takes a tenth of this.
_SLOW_SECONDS = 0.0005

Pending = list[tuple[Any, Mark | None]]


class Read(NamedTuple):
    """A batch of the source as rows, its examples, and the mark in front of it, if any."""

    columns: Columns
    size: int
    mark: Mark | None


class Reader:
    """Yields each `Read`. Those that are `pending` come before the source's.

    Under "auto" a thread always reads ahead. At a fixed factor it does once two reads in a row were
    slow, unless reading draws random numbers: beside the step's draws, no run would repeat.

    Attributes:
        draws: Whether reading draws from the shared generators, once that is known.
    """

    def __init__(
        self, source: Source, options: Options, memory: Buffered, pending: Pending
    ) -> None:
        self._source, self._options, level = source, options, memory.level
        self._level, self._depth = level, memory.ahead * level.batch_weight
        self.draws: bool | None = False if options.auto else None
        self._restart([Read(*level.prepare(batch), mark) for batch, mark in pending])

    def __iter__(self) -> Iterator[Read]:
        while True:
            for read in self.ahead:
                self.ahead.start()
                yield read
            # A DataLoader draws as it starts a pass, so at a fixed factor this thread does that.
            if self._options.auto or not self._source.restart():
                return
            self._restart([])

    def _restart(self, ready: list[Read]) -> None:
        depth, weight = self._depth if self._options.auto else 0, self._level.weight
        self.ahead = Prefetch(self._reads(), depth, lambda read: weight(read.size), ready)

    def _reads(self) -> Iterator[Read]:
        source, slow = self._source, 0
        while not source.ended or (self._options.auto and source.restart()):
            before = self.draws is None and source.index and generators.position()
            start, (batch, mark) = time.perf_counter(), source.read()
            if before:
                self.draws = before != generators.position()
            if slow > 1 and self.draws is False and self._options.prefetch != 0:
                self.ahead.depth = self._depth * source.loader.in_any_thread
            if batch is not END:
                owned, waits = source.loader.owns_batches, bool(self.ahead.depth)
                read = Read(*self._level.prepare(batch, owned, waits), mark)
                slow = slow + 1 if time.perf_counter() - start > _SLOW_SECONDS else 0
                yield read
