"""What is profiled: a workload, or the user's own loader with a step time."""

import importlib
import inspect
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from echo_bench import user_code
from echo_bench.config.cells import Hardware, expand
from echo_bench.config.request import Request
from echo_bench.data.splits import Reading, Split, as_split
from echo_bench.echoing.memory import size_of
from echo_bench.echoing.call import echo
from echo_bench.errors import InputError, unknown
from echo_bench.profiling.stages import Stages, seconds_per_call, seconds_per_example
from echo_bench.settings import Extent
from echo_bench.study.records import Cell
from echo_bench.training import devices
from echo_bench.training.input.host_augment import HostAugment
from echo_bench.training.input.transfer import to_stack
from echo_bench.training.trainer import step_count
from echo_bench.tuning.prepared import PreparedWorkload

_BUFFERED_BATCHES = 16
_MOST_BUFFERED_BYTES = 1_000_000_000


class WorkloadSubject:
    """A workload's baseline. Remote data is read where it is, as a timed run would."""

    def __init__(self, request: Request) -> None:
        self.workload = PreparedWorkload(request)
        self.name, self.execution = request.name, request.config.execution
        baseline = replace(request.config, extent=Extent(arms=["none"]))
        (self.cell,) = expand(request.workload, baseline, Hardware.present())
        self.trainer = self.workload.trainer(self.cell, timed=True)
        self.buffer_size, size = self.cell.settings.buffer_size, self.trainer.train.size
        self.most_epochs = self.cell.settings.budget / size if size else None

    def measure(self, seconds: float) -> Stages:
        trainer, pipeline, brief = self.trainer, self.trainer.pipeline, seconds / 4
        size, depth = pipeline.batch_size, pipeline.steps_per_call
        augment, step = self.device_seconds(self.cell, seconds)
        with closing(trainer.train.stream(Reading(0, size, workers=pipeline.workers))) as chunks:
            next(chunks)
            source = size * seconds_per_example(map(length, chunks), seconds)
        share, host_augment = _reading_share(trainer.train, brief), 0.0
        if pipeline.host_augment:
            batch = {name: x.repeat(size, axis=0) for name, x in trainer.train.sample.items()}
            with HostAugment(pipeline.host_augment, pipeline.workers) as run:
                host_augment = seconds_per_call(lambda: run(batch, np.arange(size)), brief)
        group = [trainer.blank] * depth
        sending = _seconds_until_ready(lambda: to_stack(group, depth).take(), brief)
        return Stages(
            batch_size=size,
            read=source * (share or 1),
            decode=None if share is None else source * (1 - share),
            host_augment=host_augment,
            batch=_batching_seconds(trainer.blank.batch, brief),
            transfer=sending / depth,
            augment=augment,
            step=step,
            on_cpu=devices.platform() == "cpu",
        )

    def device_seconds(self, cell: Cell, seconds: float) -> tuple[float, float]:
        """A step's time in the compiled augmentation, and in the update."""
        trainer, depth = self.workload.trainer(cell), cell.settings.steps_per_call
        stack, step = to_stack([trainer.blank] * depth, depth), self.stepper(cell)
        augmenting = _seconds_until_ready(lambda: trainer.augmented(stack), seconds / 4)
        both = seconds_per_call(step, seconds)
        augmenting = min(augmenting, both) if trainer.augment else 0.0
        return augmenting / depth, (both - augmenting) / depth

    def stepper(self, cell: Cell) -> Callable[[], object]:
        """One compiled call on input that is already there, with as many queued as in training."""
        trainer, depth = self.workload.trainer(cell), cell.settings.steps_per_call
        trial = self.workload.trial(cell, {})
        program, hparams = trial.program, trial.hparams
        # At a learning rate of 0, no weight overflows however often it sees this one batch.
        (state,) = program.start(0, trainer.schedule_length, [hparams | {"learning_rate": 0}])
        stack, queued = to_stack([trainer.blank] * depth, depth), None

        def step() -> None:
            nonlocal state, queued
            state, losses = program.advance(trainer.augmented(stack), step_count(depth), state)
            jax.block_until_ready(queued)
            queued = devices.settle(losses)

        return step

    def step_at(self, batch_size: int) -> Callable[[], object]:
        """One step at this batch size, to its end."""
        settings = replace(self.cell.settings, batch_size=batch_size, steps_per_call=1)
        return self.stepper(replace(self.cell, name=f"{batch_size}", settings=settings))


class LoaderSubject:
    """`module:function` or `file.py:function`, where the function returns the batches."""

    most_epochs = None

    def __init__(self, name: str, step_seconds: float) -> None:
        self.name = name
        self._step_seconds = step_seconds
        self._function, self._file = _find_function(name)
        self.parameters = inspect.signature(self._function).parameters
        self.loader = self.make()
        self._batches = self.batches(self.loader)
        self._first = next(self._batches)
        self.batch_size = length(self._first)
        fitting = _MOST_BUFFERED_BYTES * self.batch_size // max(size_of(self._first), 1)
        self.buffer_size = max(min(fitting, max(10_000, 32 * self.batch_size)), self.batch_size)
        count = count_batches(self.loader)
        self.decoded_bytes = count and count * size_of(self._first)
        try:
            self.columns: list[np.ndarray] | None = Layout(self._first).flatten(self._first)
        except InputError:
            self.columns = None

    def make(self, **options: Any) -> Any:
        try:
            loader = self._function(**options)
        except Exception as error:
            raise user_code.blame(error, self._file, self.name) from error
        if not is_iterable(loader):
            raise InputError(f"{self.name} returned a {type(loader).__name__}. Return the batches.")
        return loader

    def batches(self, loader: Any, **options: Any) -> Iterator[Any]:
        """Epoch after epoch."""
        while True:
            count = 0
            try:
                for batch in loader:
                    count += 1
                    yield batch
            except Exception as error:
                raise user_code.blame(error, self._file, "The loader") from error
            if not count:
                raise InputError(f"{self.name} gives no batches. Check its data.")
            loader = self.make(**options) if isinstance(loader, Iterator) else loader

    def measure(self, seconds: float) -> Stages:
        read = self.batch_size * seconds_per_example(map(length, self._batches), seconds)
        numbers = [x for x in self.columns or () if x.dtype.kind in "biuf"]
        sending = _seconds_until_ready(lambda: jax.device_put(numbers), seconds / 4)
        batching = _batching_seconds(self._first, seconds / 4) if self.columns else 0.0
        return Stages(self.batch_size, read, None, 0.0, batching, sending, 0.0, self._step_seconds)

    def device_seconds(self, cell: Cell, seconds: float) -> tuple[float, float]:
        """No augmentation, and the given step in proportion to the cell's batch."""
        return 0, self._step_seconds * cell.settings.batch_size / self.batch_size

    def step_at(self, batch_size: int) -> Callable[[], object]:
        """A pause that stands for the step, in proportion to the batch."""
        return lambda: time.sleep(self._step_seconds * batch_size / self.batch_size)

    def examples(self) -> Split | None:
        """The data set behind a DataLoader, which other loaders can then read too."""
        dataset = getattr(self.loader, "dataset", None)
        try:
            split = as_split(dataset)
            return split if split.size and split.sample else None
        except InputError:
            return None


def _find_function(name: str) -> tuple[Callable[..., Any], Path]:
    where, _, attribute = name.rpartition(":")
    file = Path(where if where.endswith(".py") else f"{where.replace('.', '/')}.py").expanduser()
    if file.is_file():
        sys.path.append(str(Path.cwd()))
        module = user_code.load_module(file := file.resolve())
    else:
        try:
            module = importlib.import_module(where)
        except (ImportError, ValueError, TypeError) as error:
            raise InputError(f"Cannot import {where}: {error}. Check the name.") from error
        file = Path(module.__file__ or where)
    if not callable(function := getattr(module, attribute, None)):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise unknown("function", attribute, functions, where)
    return function, file


def _seconds_until_ready(call: Callable[[], object], seconds: float) -> float:
    return seconds_per_call(lambda: jax.block_until_ready(call()), seconds)


def _batching_seconds(batch: Any, seconds: float) -> float:
    """Through a shuffle buffer, from memory."""
    with echo(itertools.repeat(batch), 1, buffer_size=_BUFFERED_BATCHES * length(batch)) as stream:
        return seconds_per_call(lambda: next(stream), seconds)


def _reading_share(split: Split, seconds: float) -> float | None:
    """Of the time to read and decode an example, the part that reading takes."""
    if split.source is None:
        return 1.0 if hasattr(split, "take") else None
    if not hasattr(split.source, "stored"):
        return None
    drawn = np.random.default_rng(0).integers(len(split.source), size=999)
    indices = itertools.cycle(drawn.tolist())
    reading = seconds_per_call(lambda: split.source.stored(next(indices)), seconds)
    return min(reading / seconds_per_call(lambda: split.source[next(indices)], seconds), 1)
