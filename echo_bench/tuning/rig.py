"""Builds the data, programs and evaluators that trials run on, once for all that share them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import jax

from echo_bench import catalog
from echo_bench.data.dataset import Data
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.buffer import row_bytes
from echo_bench.echoing.memory import check_buffer_fits
from echo_bench.errors import InputError, unknown
from echo_bench.models.task import CLASSIFICATION
from echo_bench.store.records import Cell, Point
from echo_bench.training import devices
from echo_bench.training.cohort import Course
from echo_bench.training.evaluation import Evaluator
from echo_bench.training.inputs import Pipeline
from echo_bench.training.optimizers import OPTIMIZERS
from echo_bench.training.program import Program, augment_stack
from echo_bench.training.schedules import SCHEDULES
from echo_bench.training.step import FieldError, Learner, in_field
from echo_bench.tuning import hparams
from echo_bench.tuning.cells import Settings, choice_kind, choices
from echo_bench.tuning.config import Request

T = TypeVar("T")

_COMPILED_IN = ("optimizer", "schedule", "precision", "batch_size", "microbatch_size")
# The trials' states may take this share of a device; the rest is for the step and the batches.
_COHORT_MEMORY_SHARE = 0.25
_UNREPEATABLE = (
    "Warning: the training data differs from one reading to the next, so searches are not paired, "
    "and a change of data goes unnoticed. Shuffle by the `seed` that a split's function is given, "
    "and move random transforms into `augment`, or before_augment repeats them as they are."
)


def pipeline_of(cell: Cell, workers: int = 0) -> Pipeline:
    sizes = ("batch_size", "buffer_size", "batch_buffer_size", "shards")
    return Pipeline(Arm.parse(cell.arm), **{k: cell.settings[k] for k in sizes}, workers=workers)


class Rig:
    """The workload of a request, made ready to train."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._workload = request.workload
        self._workers = request.config["workers"]
        self._made: dict[str, Any] = {}
        self._state_bytes: dict[Program, int] = {}
        self.notes: dict[str, None] = {}

    def data(self, settings: Settings) -> Data:
        def load() -> Data:
            with self._reading():
                data = self._workload.load_data(self._request.config["data"], settings)
            self.notes |= dict.fromkeys(data.notes)
            return data

        return self._once("data", settings, (), load)

    def fingerprints(self, settings: Settings) -> dict[str, str]:
        def compute() -> dict[str, str]:
            data = self.data(settings)
            with self._reading():
                parts = (data.train.fingerprint(), data.validation.fingerprint(), data.fingerprint)
            if not data.train.repeatable:
                self.notes[_UNREPEATABLE] = None
            source = catalog.source_fingerprint(self._request.path)
            return {"workload": source, "data": "-".join(filter(None, parts))}

        return self._once("fingerprints", settings, (), compute)

    def course(self, cell: Cell) -> Course:
        return self._once(f"course {cell.name}", cell.settings, (), partial(self._course, cell))

    def _course(self, cell: Cell) -> Course:
        settings, data = cell.settings, self.data(cell.settings)
        pipeline = pipeline_of(cell, self._workers)
        asked = f"buffer_size={pipeline.buffer_size}"
        if pipeline.batch_buffer_size > 1:
            asked += f" with batch_buffer_size={pipeline.batch_buffer_size}"
        rows = sum(pipeline.plan(0, shard).capacity for shard in pipeline.local_shards())
        check_buffer_fits(rows, row_bytes(data.train.sample.values()), asked)

        def evaluator() -> Evaluator:
            summarize = lambda rows: self._workload.task.summarize(rows, data)  # noqa: E731
            return Evaluator(data.validation, summarize, settings["eval_batch_size"], self._workers)

        def augmenter() -> Callable[..., Any] | None:
            augment = self._augment(settings)
            return augment and devices.map_augment(partial(augment_stack, augment))

        return Course(
            train=data.train,
            pipeline=pipeline,
            augment=self._once("augment", settings, self._workload.options("augment"), augmenter),
            evaluator=self._once("evaluator", settings, ["eval_batch_size"], evaluator),
            metric=settings["metric"],
            steps=pipeline.arm.steps(settings["budget"], settings["batch_size"]),
            eval_every=settings["eval_every"],
            steps_per_call=settings["steps_per_call"],
        )

    def trial(self, cell: Cell, point: Point) -> tuple[Program, Point]:
        """The compiled program for a point, and the point with every default filled in."""
        course = self.course(cell)
        names = choices(self._workload) & set(point)
        chosen = {key: choice_kind(self._workload, key)(key, point[key]) for key in sorted(names)}
        settings = cell.settings | chosen
        values = hparams.defaults(self._workload, settings["optimizer"], settings["schedule"])
        fixed = {key: settings[key] for key in values if settings.get(key) is not None}
        values |= hparams.translate(point, values, course.steps) | fixed
        keys = [*_COMPILED_IN, "steps_per_call", "eval_batch_size", *self._workload.options()]
        program = self._once(
            "program", settings, keys, partial(self._compile, settings, course, values)
        )
        return program, values | chosen

    def cohort_size(self, program: Program) -> int:
        fitting = int(devices.memory() * _COHORT_MEMORY_SHARE) // self._state_bytes[program]
        return self._request.config["cohort_size"] or max(fitting, 1)

    def _compile(self, settings: Settings, course: Course, values: Mapping[str, float]) -> Program:
        workload, data = self._workload, self.data(settings)
        with self._blaming_fields(data):
            with in_field("model"):
                model = workload.build_model(data, settings, settings["precision"])
            learner = Learner(
                model=model,
                task=workload.task,
                optimizer=OPTIMIZERS[settings["optimizer"]],
                schedule=SCHEDULES[settings["schedule"]],
                names=tuple(values),
                batch_size=settings["batch_size"],
                microbatch_size=settings["microbatch_size"],
            )
            program = Program(learner, data.train.sample, self._augment(settings))
            state, metrics = course.rehearse(program, values)
        if course.metric not in metrics:
            raise unknown("`metric`", course.metric, metrics, "what the workload's task measures")
        for name in workload.hparams:
            if name in values and name not in learner.names_read:
                raise InputError(
                    f"{self._request.path}: `hparams` has {name!r}, which nothing reads. Take it "
                    f"out, or use one of {', '.join(sorted(learner.names_read - {'batch_size'}))}."
                )
        self._state_bytes[program] = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
        return program

    def _augment(self, settings: Settings) -> Callable[..., Any] | None:
        return self._workload.bind("augment", settings) if self._workload.augment else None

    def _once(self, what: str, settings: Settings, keys: Any, make: Callable[[], T]) -> T:
        """What `make` gave for these values of `keys` and of the data's options."""
        key = repr([what, *(settings[name] for name in (*self._workload.options("data"), *keys))])
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise catalog.blame(error, self._request.path, "`data`") from error

    @contextmanager
    def _blaming_fields(self, data: Data) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            cause = error.__cause__
            assert isinstance(cause, Exception)
            if isinstance(cause, InputError):
                cause = InputError(f"in `{error}`: {cause}").with_traceback(cause.__traceback__)
            blamed = catalog.blame(cause, self._request.path, f"`{error}`")
            if isinstance(cause, jax.errors.ConcretizationTypeError):
                blamed = InputError(
                    f"{blamed} Inputs and `hparams` are traced: do not branch on them."
                )
            elif (
                str(error) == "model" and not data.classes and self._workload.task is CLASSIFICATION
            ):
                blamed = InputError(f"{blamed} (`data.classes` is empty: give `classes` in Data.)")
            raise blamed from cause
