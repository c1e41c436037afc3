"""Tells bad data from divergence, once a loss or a metric is not finite.

A model may handle NaN on purpose, and a label may be a quantity. So an odd value is blamed only if
it spoils the result at the initial weights, and the result is sound without it.
"""

import bisect
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import jax
import numpy as np

from echo_bench.data.dataset import Batch, count, pick
from echo_bench.data.splits import Indexed, Reading, Split
from echo_bench.errors import InputError
from echo_bench.study.records import metric_column
from echo_bench.training import devices, hosts, tracing
from echo_bench.training.cohort import Cohort, RunningTrial
from echo_bench.training.evaluation import Evaluator, Metrics, full_batches
from echo_bench.training.input.pipeline import HostAugment
from echo_bench.training.step import State, derive
from echo_bench.training.trainer import Trainer
from echo_bench.workload import name_example

_log = logging.getLogger(__name__)
_VALIDATION = metric_column("")
# The entry of a batch that holds each example's index, or its position in the stream.
_INDEX = "echo_bench/index"
_AT_FIRST_STEP = (
    "Warning: a loss is not finite at the first step, so the learning rate is not the cause. Check "
    "the model and the loss, and whether an augmentation makes NaN or a label that is not among "
    "the model's outputs."
)


class Diagnosis:
    """Raises an InputError that names the example, if one is to blame. All hosts must ask."""

    def __init__(self) -> None:
        # What need not be looked through, or said, again.
        self._done: set[object] = set()

    def check_cohort(self, cohort: Cohort) -> None:
        """For a cohort that has just been evaluated."""
        trainer, trials = cohort.trainer, cohort.looked().values()
        sound = {x.program for x in cohort.trials.values() if math.isfinite(x.loss)}
        for program, trial in {x.program: x for x in trials}.items():
            # A bad example spoils every trial that trains on it.
            if program not in sound and (program, trainer.train) not in self._done:
                self._check_training(trainer, trial, cohort.seed)
        for trial in trials:
            spoilt = [k for k, x in trial.curve.items() if x[-1] is None and k != "train_loss"]
            metrics = {name.removeprefix(_VALIDATION): math.nan for name in spoilt}
            self.check_metrics("validation", trainer.evaluator, trainer, trial, metrics)

    def check_metrics(
        self, name: str, evaluator: Evaluator, trainer: Trainer, trial: RunningTrial, found: Metrics
    ) -> None:
        """For what `evaluator` has `found` on the split called `name`."""
        spoilt = [x for x, value in found.items() if not math.isfinite(value)]
        # The built-in accuracy stays finite, and is wrong, where its cross entropy is not.
        deciding = [x for x in spoilt if trial.program.learner.classifies or x == trainer.metric]
        for group in (deciding, [x for x in spoilt if x not in deciding]):
            if not group or (key := (trial.program, evaluator, *group)) in self._done:
                continue
            if bad := _in_evaluation(evaluator, trainer, trial, group):
                message = bad.message(name, evaluator.split, " or ".join(group))
                if group is deciding:
                    raise InputError(message)
                _log.warning("Warning: %s", message)
            self._done.add(key)

    def _check_training(self, trainer: Trainer, trial: RunningTrial, seed: int) -> None:
        split, pipeline, reads = trainer.train, trainer.pipeline, trial.curve["reads"][-1]
        state, outputs = _initial(trainer, trainer.evaluator, trial, seed)
        size = pipeline.batch_size // hosts.count()

        def spoils(batch: Batch) -> bool:
            if pipeline.host_augment:
                with HostAugment(pipeline.host_augment, pipeline.workers) as augment:
                    batch = augment(batch, np.arange(size))
            return not np.all(trial.program.is_finite(devices.spread(batch), state))

        if bad := _first_bad(_as_read(trainer, seed, reads), split, size, outputs, spoils):
            raise InputError(bad.message("train", split, "the loss or its gradient"))
        if not math.isfinite(trial.loss_limit or 0) and _AT_FIRST_STEP not in self._done:
            self._done.add(_AT_FIRST_STEP)
            _log.warning(_AT_FIRST_STEP)
        if reads >= (split.size or math.inf):
            self._done.add((trial.program, split))


@dataclass(frozen=True)
class _BadExample:
    """`outputs` is given where the value is a label that is not among so many outputs."""

    index: int
    field: str
    value: float
    outputs: int | None

    def message(self, name: str, split: Split, spoilt: str) -> str:
        example = name_example(name, split, self.index)
        if self.outputs:
            return (
                f"{example} has the label {self.value:g}, which is not among the model's outputs, "
                f"0 to {self.outputs - 1}. Number the classes from 0, and give the model an output "
                "for each."
            )
        return (
            f"{example} has {self.value:g} in {self.field!r}, so {spoilt} is not finite at any "
            "learning rate. Mend or remove such examples, or have the model handle them."
        )


def _in_evaluation(
    evaluator: Evaluator, trainer: Trainer, trial: RunningTrial, metrics: list[str]
) -> _BadExample | None:
    """Looks for what spoils any of these metrics."""
    state, outputs = _initial(trainer, evaluator, trial, 0)
    split, size, measured = evaluator.split, evaluator.batch_size, (trial.program.measure, state)

    def is_spoilt(found: Metrics) -> bool:
        return not all(math.isfinite(found.get(name, 0)) for name in metrics)

    every = _numbered(split.one_pass(size), math.inf)
    bad = _first_bad(
        every, split, size, outputs, lambda x: is_spoilt(evaluator.of_batch(measured, x))
    )
    # `summarize` may skip missing values, and then fail only on a batch that has nothing else.
    return bad if bad and is_spoilt(evaluator([measured])[0]) else None


def _initial(
    trainer: Trainer, evaluator: Evaluator, trial: RunningTrial, seed: int
) -> tuple[State, int | None]:
    """The trial's first state, and how many outputs it has if labels seem to be their indices."""
    program, sample = trial.program, evaluator.split.sample
    state = program.plain(program.start(seed, trainer.schedule_length, [trial.hparams])[0])
    built_in = program.learner.classifies
    if "label" not in sample or not (built_in or np.issubdtype(sample["label"].dtype, np.integer)):
        return state, None
    rows = np.zeros(evaluator.batch_size // jax.local_device_count(), int)
    _, outputs = tracing.trace(program.learner.predict, pick(sample, rows), state)
    shape: tuple[int, ...] = getattr(outputs, "shape", ())
    return state, shape[-1] if len(shape) > 1 and (built_in or shape[-1] > 1) else None


def _first_bad(
    chunks: Iterator[Batch],
    split: Split,
    size: int,
    outputs: int | None,
    spoils: Callable[[Batch], bool],
) -> _BadExample | None:
    """The first that any host finds among its `chunks`."""
    # Whole batches, since a loss may divide by the number of values that are not missing.
    batches = full_batches(filter(count, chunks), [_INDEX, *split.sample], size)
    found = (_in_batch(batch.pop(_INDEX), batch, outputs, spoils) for batch, _ in batches)
    return next(filter(None, hosts.gather(next(filter(None, found), None))), None)


def _in_batch(
    indices: np.ndarray, batch: Batch, outputs: int | None, spoils: Callable[[Batch], bool]
) -> _BadExample | None:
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
    return _BadExample(int(indices[at[0]]), name, float(value), outputs if is_label else None)


def _odd(values: np.ndarray, outputs: int | None) -> np.ndarray:
    """Where values are not finite as the devices get them, or are no index of an output."""
    with np.errstate(all="ignore"):
        odd = ~np.isfinite(values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False))
        return odd | (values < 0) | (values >= outputs) | (values % 1 != 0) if outputs else odd


def _as_read(trainer: Trainer, seed: int, reads: int) -> Iterator[Batch]:
    """What this host has read, so that looking costs no more than the reading did."""
    split, pipeline = trainer.train, trainer.pipeline
    order, size, shards = derive(seed, "order"), pipeline.batch_size, pipeline.shards
    if isinstance(split, Indexed):
        for shard in pipeline.local_shards():
            reading = Reading(order, size, shard, shards, pipeline.workers)
            with closing(split.read(split.pieces(split.order(reading), reading), reading)) as read:
                chunks = (chunk | {_INDEX: indices} for indices, chunk in read)
                yield from _numbered(chunks, min(reads, split.size) // shards + size)
    elif split.repeatable:
        with closing(split.stream(Reading(order, size))) as stream:
            yield from _numbered(stream, reads + size)
    else:
        # What was read cannot be read again, and a pass may have no end.
        yield from _numbered(split.one_pass(size), max(reads, trainer.budget))


def _numbered(chunks: Iterator[Batch], most: float) -> Iterator[Batch]:
    """About `most` examples. Those that lack an index get their position."""
    seen = 0
    for chunk in chunks:
        yield {_INDEX: seen + np.arange(count(chunk)), **chunk}
        if (seen := seen + count(chunk)) >= most:
            return
