"""The echo stage for anyone's training loop."""

import itertools
import numbers
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, Literal

from echo_bench.echoing.arm import as_factor, reads_for
from echo_bench.echoing.buffer import Buffer, Columns, Feed, rebatch, row_bytes
from echo_bench.echoing.layout import Layout
from echo_bench.echoing.memory import check_buffer_fits
from echo_bench.echoing.plan import ShufflePlan
from echo_bench.errors import InputError, unknown

_DEFAULT_BUFFER_SIZES = {"example": 10_000, "batch": 1}


def echo(
    batches: Iterable[Any],
    factor: float,
    *,
    level: Literal["example", "batch"] = "example",
    buffer_size: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> "EchoStream":
    """Uses everything in `batches` `factor` times, and reads it once.

    When the source ends, the buffer drains and nothing is lost, so the last batch may be short.
    The source may reuse its arrays, and each yielded batch is the caller's to keep or change.

    >>> import numpy as np
    >>> stream = echo([np.arange(4), np.arange(4, 8)], 2, buffer_size=4)
    >>> sorted(np.concatenate(list(stream)).tolist())
    [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7]
    >>> stream.fresh_examples, stream.reads
    (8, 8)

    Args:
        batches: Arrays, or nested dicts, tuples and lists of arrays, with a shared first axis.
        factor: Uses of each read, at least 1. With 2.5, reads are used 2 and 3 times in turn.
        level: "example" mixes the copies into new batches; "batch" repeats whole batches.
        buffer_size: The examples (by default 10,000) or batches (by default 1, which does not
            shuffle) in the shuffle buffer that follows the echo.
        batch_size: The size of the yielded batches; by default that of the source's.
        seed: Decides the shuffle.
    """
    if level not in _DEFAULT_BUFFER_SIZES:
        raise unknown("level", level, _DEFAULT_BUFFER_SIZES)
    if buffer_size is None:
        buffer_size = _DEFAULT_BUFFER_SIZES[level]
    return EchoStream(
        batches,
        as_factor(factor),
        level,
        _whole("buffer_size", buffer_size, 1),
        None if batch_size is None else _whole("batch_size", batch_size, 1),
        _whole("seed", seed, 0),
    )


class EchoStream:
    """An iterator of echoed batches that counts what it reads.

    Attributes:
        fresh_examples: The reads that the batches so far needed: their examples over the factor.
        reads: The examples taken from the source, with those that still wait in the buffer.
    """

    def __init__(
        self,
        batches: Iterable[Any],
        factor: Fraction,
        level: str,
        buffer_size: int,
        batch_size: int | None,
        seed: int,
    ) -> None:
        self.fresh_examples = 0
        self.reads = 0
        self._factor = factor
        self._buffer_size = buffer_size
        self._batch_size = batch_size
        self._seed = seed
        self._batches = self._run(iter(batches), level)

    def __iter__(self) -> "EchoStream":
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def _run(self, source: Iterator[Any], level: str) -> Iterator[Any]:
        try:
            head = next(source)
        except StopIteration:
            return
        layout = Layout(head)
        chunks = self._counted(map(layout.flatten, itertools.chain([head], source)))
        if (first := next(chunks, None)) is None:
            return
        stage = self._echo_examples if level == "example" else self._echo_batches
        used = 0
        for columns in stage(first, itertools.chain([first], chunks), layout):
            used += len(columns[0])
            self.fresh_examples = min(reads_for(used, self._factor), self.reads)
            yield layout.unflatten(columns)
        self.fresh_examples = self.reads

    def _counted(self, chunks: Iterator[Columns]) -> Iterator[Columns]:
        for columns in chunks:
            if len(columns[0]):
                self.reads += len(columns[0])
                yield columns

    def _echo_examples(
        self, first: Columns, chunks: Iterator[Columns], layout: Layout
    ) -> Iterator[Columns]:
        batch_size = self._batch_size or len(first[0])
        plan = ShufflePlan(self._factor, self._buffer_size, batch_size, self._seed)
        check_buffer_fits(plan.capacity, row_bytes(first), f"buffer_size={self._buffer_size}")
        buffer, feed = Buffer(plan.capacity, first, layout.names), Feed(chunks)
        while buffer.fill((move := next(plan)).fill, feed):
            yield buffer.gather(move.rows)
        owed = plan.drain(move, feed.taken).rows
        for start in range(0, len(owed), batch_size):
            yield buffer.gather(owed[start : start + batch_size])

    def _echo_batches(
        self, first: Columns, chunks: Iterator[Columns], layout: Layout
    ) -> Iterator[Columns]:
        plan = ShufflePlan(self._factor, self._buffer_size, 1, self._seed)
        size = row_bytes(first) * (self._batch_size or len(first[0]))
        check_buffer_fits(plan.capacity, size, f"buffer_size={self._buffer_size}")
        if self._batch_size:
            chunks = rebatch(chunks, self._batch_size, layout.names)
        kept: dict[int, Columns] = {}
        taken = 0
        while True:
            move = next(plan)
            needed = taken + len(move.fill)
            for row, columns in zip(move.fill.tolist(), chunks, strict=False):
                kept[row] = _copy(columns)
                taken += 1
            if taken < needed:
                break
            yield _copy(kept[move.rows.item()])
        for row in plan.drain(move, taken).rows.tolist():
            yield _copy(kept[row])


def _copy(columns: Columns) -> Columns:
    return [column.copy() for column in columns]


def _whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Real) or value < least or value % 1 != 0:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]
