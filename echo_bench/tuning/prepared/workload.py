"""Builds the trainers, programs and evaluators that trials run on, once for all that use them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from echo_bench.config import algorithms, own
from echo_bench.config.points import resolved
from echo_bench.config.request import Request
from echo_bench.data.batch import Batch
from echo_bench.data.given import checked_split
from echo_bench.data.splits import Split
from echo_bench.errors import InputError, format_bytes, unknown
from echo_bench.settings import CELL_SETTINGS, GOALS, Settings
from echo_bench.study.records import Cell, Point, Study
from echo_bench.training import devices, hosts, tracing
from echo_bench.training.cohort import Cohort, RunningTrial
from echo_bench.training.evaluation import Evaluator
from echo_bench.training.placement import ALL_DEVICES, ONE_DEVICE
from echo_bench.training.program import Program, augment_stack
from echo_bench.training.step import Learner
from echo_bench.training.submissions.program import SubmissionProgram
from echo_bench.training.trainer import Trainer
from echo_bench.tuning import pipelines
from echo_bench.tuning.diagnosis import Diagnosis
from echo_bench.tuning.prepared import fingerprints
from echo_bench.tuning.prepared.parts import Parts

_COMPILED = [name for name, each in CELL_SETTINGS.items() if each.compiled]
# The trials' states may take this share of a device; the rest is for the step and the batches.
_COHORT_MEMORY_SHARE = 0.25


class PreparedWorkload:
    """The workload of a request, made ready to train. `notes` collects sentences for the user."""

    def __init__(self, request: Request) -> None:
        self._path, self._workload = request.path, request.workload
        self._request, self._parts = request, Parts(request)
        self._extent, self._execution = request.config.extent, request.config.execution
        self._config, self._files = request.config, request.config.files
        self._state_bytes: dict[Program, int] = {}
        self.data, self.vocabularies = self._parts.data, self._parts.vocabularies
        self.notes = self._parts.notes
        self.diagnosis = Diagnosis()
        metric, goal = (request.config.shared[key] for key in ("metric", "goal"))
        stated = self._workload.states_goal and metric == self._workload.metric
        if not (stated or metric in GOALS or "goal" in request.config.given):
            self.notes[
                f"Warning: {metric} is not a built-in metric, so its goal is taken to be {goal}. "
                "Set `goal` to max or min."
            ] = None

    def cohort(
        self, cell: Cell, seed: int, points: Mapping[int, Point], *, timed: bool = False
    ) -> Cohort:
        """As many of these trials as can advance together."""
        trainer = self.trainer(cell, timed=timed)
        trials = {index: self.trial(cell, point) for index, point in points.items()}
        largest = max(self._state_bytes[trial.program] for trial in trials.values())
        places = min(trial.program.placement.places for trial in trials.values())
        room = int(devices.memory() * _COHORT_MEMORY_SHARE)
        if trainer.pipeline.on_device:
            step = max(self._step_bytes(cell, trial) for trial in trials.values())
            left = pipelines.room_beside_buffer(trainer.pipeline, trainer.train, step, largest)
            room = min(room, left)
        size = min(hosts.gather(self._execution.cohort_size or max(room // largest, 1) * places))
        # Timing follows the speed of the step, which a cohort would multiply, and losses one trial.
        size = 1 if trainer.follows_timing or trainer.needs_losses else size
        return Cohort(trainer, seed, dict(list(trials.items())[:size]))

    def trial(self, cell: Cell, point: Point) -> RunningTrial:
        """A point's compiled program, and its hyperparameters with every default filled in."""
        trainer = self.trainer(cell)
        steps = trainer.schedule_length
        settings, values, chosen = resolved(
            self._workload, cell.settings, self._files, point, steps
        )
        compiled = map(settings.as_dict().get, [*_COMPILED, *self._workload.options()])
        key = ["program", *compiled, *values, trainer.follows_timing, trainer.needs_losses]
        key.append(settings.guard)
        make = partial(self._compile, settings, trainer, values)
        return RunningTrial(self._parts.once(key, settings.named, make), values | chosen)

    def trainer(self, cell: Cell, *, timed: bool = False) -> Trainer:
        """Runs that are timed, or whose pace follows timing, read remote data where it is."""
        options = cell.settings.named
        trainer = self._parts.once(["trainer", cell.name], options, partial(self._trainer, cell))
        single = self._extent.trials == self._extent.searches == 1 and not self._execution.cache
        if (streamed := self.data(options).streamed) and (
            timed or single or trainer.follows_timing
        ):
            return replace(trainer, train=streamed)
        return trainer

    def tester(self, cell: Cell) -> Evaluator | None:
        """What evaluates the test split, if the data has one."""
        settings, data = cell.settings, self.data(cell.settings.named)

        def make() -> Evaluator:
            with self._parts.reading():
                return self._evaluator(checked_split("test", data.test), settings)

        if data.test is None:
            self.notes["The data has no test split, so reruns report no test metrics."] = None
            return None
        return self._parts.once(["tester", settings.eval_batch_size], settings.named, make)

    def placed(self, study: Study) -> Study:
        """The study with `placement=auto` decided: one device for each trial of a small model."""
        if study.cells[0].settings.placement != "auto":
            return study
        spread = hosts.count() == 1 and min(devices.count(), self._extent.trials) > 1
        name = ONE_DEVICE if spread and all(map(self._is_small, study.cells)) else ALL_DEVICES
        cells = [replace(x, settings=replace(x.settings, placement=name)) for x in study.cells]
        shared = {**study.config.shared, cells[0].settings.placement_key: name}
        return replace(study, cells=cells, config=replace(study.config, shared=shared))

    def fingerprinted(self, cell: Cell) -> Cell:
        """The cell with today's hashes, its data's sizes, and what its trials compute."""
        cell = fingerprints.with_hashes(self._request, self._parts, cell)
        sample = self.trainer(cell).sample
        found = fingerprints.computations(self._workload, self._parts, cell, sample)
        return replace(cell, computations=found)

    def _is_small(self, cell: Cell) -> bool:
        data, sample = self.data(cell.settings.named), self.trainer(cell).sample
        for settings, values in self._parts.covering(cell):
            with self._parts.blaming_fields(data):
                learner = self._parts.learner(settings, values)
                if not self._program(learner, settings, sample).is_small:
                    return False
        return True

    def _step_bytes(self, cell: Cell, trial: RunningTrial) -> int:
        measure = partial(self.trainer(cell).step_bytes, trial.program, trial.hparams)
        return self._parts.once(["step bytes", id(trial.program)], cell.settings.named, measure)

    def _trainer(self, cell: Cell) -> Trainer:
        settings, options, data = cell.settings, cell.settings.named, self.data(cell.settings.named)
        host_augment = self._parts.bound("host_augment", settings)
        with self._parts.blaming_fields(data):
            pipeline = pipelines.on_this_machine(cell, data.train, self._config, host_augment)

        def augmenter() -> Callable[..., Any] | None:
            augment = self._parts.bound("augment", settings)
            if not augment:
                return None
            with self._parts.blaming_fields(data):
                tracing.check_draws_from_key(augment, pipeline.sample(data.train))
            return devices.pmap(partial(augment_stack, augment))

        augmenting = ["augment", *(options[name] for name in self._workload.options("augment"))]
        evaluator = partial(self._evaluator, data.validation, settings)
        return Trainer(
            train=data.train,
            pipeline=pipeline,
            augment=self._parts.once(augmenting, options, augmenter),
            evaluator=self._parts.once(["evaluator", settings.eval_batch_size], options, evaluator),
            metric=settings.metric,
            budget=settings.budget,
            looks=cell.looks,
        )

    def _evaluator(self, split: Split, settings: Settings) -> Evaluator:
        summarize = self._workload.summarizer(self.data(settings.named))
        size, workers = settings.eval_batch_size, self._execution.workers
        return Evaluator(split, summarize, size, workers)

    def _compile(
        self, settings: Settings, trainer: Trainer, values: Mapping[str, float]
    ) -> Program:
        workload, data = self._workload, self.data(settings.named)
        sources = {x: own.source(x, settings.value(x), self._files) for x in algorithms.KINDS}
        with self._parts.blaming_fields(data, sources), devices.fitting():
            learner = self._parts.learner(settings, values)
            by_example = trainer.needs_losses or settings.guard
            learner = replace(learner, by_example=by_example, mean_will_do=settings.guard)
            program = self._program(learner, settings, trainer.sample)
            # On the CPU, the system would end the process before an allocation failed.
            if (size := program.least_bytes()) > devices.memory():
                raise devices.too_small(
                    f"its weights, their gradients and the optimizer take {format_bytes(size)}"
                )
            state, metrics = trainer.rehearse(program, values)
            trial = RunningTrial(program, dict(values))
            self.diagnosis.check_metrics("validation", trainer.evaluator, trainer, trial, metrics)
        if trainer.metric not in metrics:
            raise unknown("`metric`", trainer.metric, metrics, "what the workload's task measures")
        self._state_bytes[program] = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
        if submission := algorithms.submission(settings, self._files):
            for name in values.keys() - submission.hparams.keys() - learner.names_read:
                self.notes[f"Warning: {sources['optimizer']} does not seem to read {name}."] = None
            return program
        declared = {
            name: path
            for kind, path in sources.items()
            for name in (getattr(learner, kind).hparams if path else ())
        }
        for name, path in (declared | dict.fromkeys(workload.hparams, self._path)).items():
            if name in values and name not in learner.names_read:
                raise InputError(
                    f"{path}: `hparams` has {name!r}, which nothing reads. Take it "
                    f"out, or use one of {', '.join(sorted(learner.names_read - {'batch_size'}))}."
                )
        return program

    def _program(self, learner: Learner, settings: Settings, sample: Batch) -> Program:
        augment = self._parts.bound("augment", settings)
        if submission := algorithms.submission(settings, self._files):
            defaults = algorithms.of_model(self._workload)
            return SubmissionProgram(learner, sample, augment, submission, defaults)
        return Program(learner, sample, augment, settings.placement)
