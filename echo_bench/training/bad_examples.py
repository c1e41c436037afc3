"""Finds the example that makes a loss or a metric not finite, once that has happened.

A model may handle NaN on purpose, and a label may be a quantity. So an odd value is blamed only if
it spoils the result at the initial weights, and the result is sound without it.
"""

import bisect
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import jax
import numpy as np

from echo_bench.data.batch import Batch, count, pick
from echo_bench.data.splits import Indexed, Reading
from echo_bench.echoing.buffer import rebatch
from echo_bench.training import devices, hosts, tracing
from echo_bench.training.evaluation import Evaluator, Metrics
from echo_bench.training.input.host_augment import HostAugment
from echo_bench.training.program import Program
from echo_bench.training.seeds import derive
from echo_bench.training.step import State
from echo_bench.training.trainer import Trainer

# Examples, with the index or the position of each.
Numbered = Iterator[tuple[np.ndarray, Batch]]


@dataclass(frozen=True)
class BadExample:
    """`outputs` is given where the value is a label that is not among so many outputs."""

    index: int
    field: str
    value: float
    outputs: int | None


def in_training(
    trainer: Trainer, program: Program, state: State, seed: int, reads: int
) -> BadExample | None:
    """Looks through the first `reads` of the stream of `seed`. All hosts must ask."""
    pipeline = trainer.pipeline
    size = pipeline.batch_size // hosts.count()

    def spoils(batch: Batch) -> bool:
        if pipeline.host_augment:
            with HostAugment(pipeline.host_augment, pipeline.workers) as augment:
                batch = augment(batch, np.arange(size))
        return not np.all(program.is_finite(devices.spread(batch), state))

    chunks, outputs = _as_read(trainer, seed, reads), _outputs(program, trainer.evaluator, state)
    return _agreed(_first(chunks, trainer.train.sample, size, outputs, spoils))


def in_evaluation(
    evaluator: Evaluator, program: Program, state: State, metrics: list[str]
) -> BadExample | None:
    """Looks for what spoils any of these metrics. All hosts must ask."""
    split, size, measured = evaluator.split, evaluator.batch_size, (program.measure, state)

    def is_spoilt(found: Metrics) -> bool:
        return not all(math.isfinite(found.get(name, 0)) for name in metrics)

    def spoils(batch: Batch) -> bool:
        return is_spoilt(evaluator.of_batch(measured, batch))

    chunks = _counted(split.one_pass(size), math.inf)
    bad = _agreed(_first(chunks, split.sample, size, _outputs(program, evaluator, state), spoils))
    # `summarize` may skip missing values, and then fail only on a batch that has nothing else.
    return bad if bad and is_spoilt(evaluator([measured])[0]) else None


def _first(
    chunks: Numbered, sample: Batch, size: int, outputs: int | None, spoils: Callable[[Batch], bool]
) -> BadExample | None:
    # Whole batches, since a loss may divide by the number of values that are not missing.
    names = list(sample)
    columns = (
        [indices, *map(chunk.__getitem__, names)] for indices, chunk in chunks if len(indices)
    )
    for indices, *values in rebatch(columns, size, ["index", *names]):
        rows = np.arange(size) % len(indices)
        batch = pick(dict(zip(names, values, strict=True)), rows)
        if found := _in_batch(indices[rows], batch, outputs, spoils):
            return found
    return None


def _in_batch(
    indices: np.ndarray, batch: Batch, outputs: int | None, spoils: Callable[[Batch], bool]
) -> BadExample | None:
    odd = {name: _odd(x, outputs if name == "label" else None) for name, x in batch.items()}
    places = [(name, tuple(at)) for name, mask in odd.items() for at in np.argwhere(mask)]

    def spoils_with(kept: int) -> bool:
        """With the first `kept` odd values, and a plain one in place of each other."""
        mended = {name: values.copy() for name, values in batch.items()}
        for name, at in places[kept:]:
            mended[name][at] = 0 if name == "label" and outputs == 1 else 1
        return spoils(mended)

    if not places or not spoils(batch) or spoils_with(0):
        return None
    name, at = places[bisect.bisect_left(range(len(places)), True, key=spoils_with) - 1]
    value = batch[name][at]
    is_label = name == "label" and not _odd(np.asarray(value), None)
    return BadExample(int(indices[at[0]]), name, float(value), outputs if is_label else None)


def _odd(values: np.ndarray, outputs: int | None) -> np.ndarray:
    """Where values are not finite as the devices get them, or are no index of an output."""
    with np.errstate(all="ignore"):
        odd = ~np.isfinite(values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False))
        return odd | (values < 0) | (values >= outputs) | (values % 1 != 0) if outputs else odd


def _as_read(trainer: Trainer, seed: int, reads: int) -> Numbered:
    """What this host has read, so that looking costs no more than the reading did."""
    split, pipeline = trainer.train, trainer.pipeline
    order, size, shards = derive(seed, "order"), pipeline.batch_size, pipeline.shards
    if isinstance(split, Indexed):
        for shard in pipeline.local_shards():
            reading = Reading(order, size, shard, shards, pipeline.workers)
            yield from _by_index(split, reading, min(reads, split.size) // shards + size)
    elif split.repeatable:
        with closing(split.stream(Reading(order, size))) as chunks:
            yield from _counted(chunks, reads + size)
    else:
        # What was read cannot be read again, and a pass may have no end.
        yield from _counted(split.one_pass(size), max(reads, trainer.budget))


def _by_index(split: Indexed, reading: Reading, most: int) -> Numbered:
    with closing(split.read(split.pieces(split.order(reading), reading), reading)) as chunks:
        for indices, chunk in chunks:
            yield indices, chunk
            if (most := most - len(indices)) <= 0:
                return


def _counted(chunks: Iterator[Batch], most: float) -> Numbered:
    seen = 0
    for chunk in chunks:
        yield seen + np.arange(count(chunk)), chunk
        if (seen := seen + count(chunk)) >= most:
            return


def _agreed(own: BadExample | None) -> BadExample | None:
    return next(filter(None, hosts.gather(own)), None)


def _outputs(program: Program, evaluator: Evaluator, state: State) -> int | None:
    """How many classes the model can tell apart, if labels seem to be indices of its outputs."""
    sample, built_in = evaluator.split.sample, program.learner.classifies
    if "label" not in sample or not (built_in or np.issubdtype(sample["label"].dtype, np.integer)):
        return None
    rows = np.zeros(evaluator.batch_size // jax.local_device_count(), int)
    _, outputs = tracing.trace(program.learner.predict, pick(sample, rows), state)
    shape: tuple[int, ...] = getattr(outputs, "shape", ())
    return shape[-1] if len(shape) > 1 and (built_in or shape[-1] > 1) else None
