"""Builds the data, programs and evaluators that trials run on, once for all that share them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import jax

from echo_bench import catalog
from echo_bench.config import algorithms, hparams
from echo_bench.config.cells import Settings
from echo_bench.config.names import choice_kind, choices
from echo_bench.config.request import Request
from echo_bench.config.space import extremes
from echo_bench.data.dataset import Data
from echo_bench.data.splits import Split
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.buffer import row_bytes
from echo_bench.echoing.memory import check_buffer_fits
from echo_bench.errors import InputError, unknown
from echo_bench.models.task import CLASSIFICATION
from echo_bench.study.records import Cell, Point
from echo_bench.training import devices
from echo_bench.training.course import Course
from echo_bench.training.evaluation import Evaluator
from echo_bench.training.inputs import Pipeline
from echo_bench.training.program import Program, augment_stack
from echo_bench.training.schedules import SCHEDULES
from echo_bench.training.step import FieldError, Learner, in_field
from echo_bench.workload import checked_split

T = TypeVar("T")

_COMPILED_IN = ("optimizer", "schedule", "precision", "batch_size", "microbatch_size")
# The trials' states may take this share of a device; the rest is for the step and the batches.
_COHORT_MEMORY_SHARE = 0.25
_UNREPEATABLE = (
    "Warning: the training data differs from one reading to the next, so searches are not paired, "
    "and a change of data goes unnoticed. Shuffle by the `seed` that a split's function is given, "
    "and move random transforms into `augment`, or before_augment repeats them as they are."
)


def pipeline_of(cell: Cell) -> Pipeline:
    keys = ("batch_size", "buffer_size", "batch_buffer_size", "shards", "spaced", "steps_per_call")
    arm = Arm.parse(cell.arm).capped(cell.settings["max_factor"])
    return Pipeline(arm, **{key: cell.settings[key] for key in keys})


class Rig:
    """The workload of a request, made ready to train."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._workload = request.workload
        self._workers = request.config["workers"]
        self._files = request.config["optimizer_files"]
        self._made: dict[str, Any] = {}
        self._state_bytes: dict[Program, int] = {}
        self.notes: dict[str, None] = {}

    def data(self, settings: Settings) -> Data:
        def load() -> Data:
            config = self._request.config
            with self._reading():
                data = self._workload.load_data(config["data"], settings, config["cache"])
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

        # A space may choose among optimizers, so its cell depends on each.
        names = extremes(settings["space"]).get("optimizer", [settings["optimizer"]])
        paths = [Path(self._files[name]) for name in dict.fromkeys(names) if name in self._files]
        own = {"optimizer": "-".join(map(catalog.source_fingerprint, paths))} if paths else {}
        return self._once("fingerprints", settings, (), compute) | own

    def course(self, cell: Cell, *, timed: bool = False) -> Course:
        """Runs that are timed, or whose factor follows timing, read remote data where it is."""
        course = self._once(f"course {cell.name}", cell.settings, (), partial(self._course, cell))
        config, streamed = self._request.config, self.data(cell.settings).streamed
        alone = config["trials"] == config["searches"] == 1 and not config["cache"]
        if streamed and (timed or alone or course.pipeline.arm.auto):
            return dataclasses.replace(course, train=streamed)
        return course

    def tester(self, cell: Cell) -> Evaluator | None:
        """What evaluates the test split, if the data has one."""
        data = self.data(cell.settings)

        def make() -> Evaluator:
            with self._reading():
                return self._evaluator(checked_split("test", data.test), cell.settings)

        if data.test is None:
            self.notes["The data has no test split, so reruns report no test metrics."] = None
            return None
        return self._once("tester", cell.settings, ["eval_batch_size"], make)

    def _course(self, cell: Cell) -> Course:
        settings, data = cell.settings, self.data(cell.settings)

        def augmenter() -> Callable[..., Any] | None:
            augment = self._bound("augment", settings)
            return augment and devices.map_augment(partial(augment_stack, augment))

        evaluator = partial(self._evaluator, data.validation, settings)
        return Course(
            train=data.train,
            pipeline=self._pipeline(cell, data),
            augment=self._once("augment", settings, self._workload.options("augment"), augmenter),
            evaluator=self._once("evaluator", settings, ["eval_batch_size"], evaluator),
            metric=settings["metric"],
            budget=settings["budget"],
            eval_every=settings["eval_every"],
        )

    def _pipeline(self, cell: Cell, data: Data) -> Pipeline:
        pipeline, host_augment = pipeline_of(cell), self._bound("host_augment", cell.settings)
        place = pipeline.arm.place
        on_device = self._request.config["buffer_on_device"] and place not in ("none", "batch")
        if on_device and host_augment and place == "before_augment":
            raise InputError(
                f"{cell.arm} augments each use on the host, so its buffer cannot be on the "
                "device. Leave out buffer_on_device."
            )
        pipeline = dataclasses.replace(
            pipeline, workers=self._workers, host_augment=host_augment, on_device=on_device
        )
        asked = f"buffer_size={pipeline.buffer_size}"
        if pipeline.batch_buffer_size > 1:
            asked += f" with batch_buffer_size={pipeline.batch_buffer_size}"
        with self._blaming_fields(data):
            pipeline.sample(data.train)
            size = row_bytes(pipeline.buffered_sample(data.train).values())
        room = devices.memory() * jax.local_device_count() if on_device else None
        check_buffer_fits(pipeline.local_rows(), size, asked, room)
        return pipeline

    def _evaluator(self, split: Split, settings: Settings) -> Evaluator:
        data, task = self.data(settings), self._workload.task
        size = settings["eval_batch_size"]
        return Evaluator(split, lambda rows: task.summarize(rows, data), size, self._workers)

    def trial(self, cell: Cell, point: Point) -> tuple[Program, Point]:
        """The compiled program for a point, and the point with every default filled in."""
        course = self.course(cell)
        names = choices(self._workload) & set(point)
        chosen = {key: choice_kind(self._workload, key)(key, point[key]) for key in sorted(names)}
        settings = cell.settings | chosen
        values = algorithms.defaults(self._workload, settings, self._files)
        fixed = {key: settings[key] for key in values if settings.get(key) is not None}
        values |= hparams.translate(point, values, course.schedule_length) | fixed
        values = {name: value for name, value in values.items() if value is not None}
        keys = [*_COMPILED_IN, "steps_per_call", "eval_batch_size", *self._workload.options()]
        what = f"program of {list(values)}, auto {course.pipeline.arm.auto}"
        program = self._once(what, settings, keys, partial(self._compile, settings, course, values))
        return program, values | chosen

    def cohort_size(self, program: Program) -> int:
        fitting = int(devices.memory() * _COHORT_MEMORY_SHARE) // self._state_bytes[program]
        return self._request.config["cohort_size"] or max(fitting, 1)

    def _compile(self, settings: Settings, course: Course, values: Mapping[str, float]) -> Program:
        workload, data = self._workload, self.data(settings)
        own = self._files.get(settings["optimizer"])
        with self._blaming_fields(data, own):
            with in_field("model"):
                model = workload.build_model(data, settings, settings["precision"])
            learner = Learner(
                model=model,
                task=workload.task,
                optimizer=algorithms.find(settings["optimizer"], self._files),
                schedule=SCHEDULES[settings["schedule"]],
                names=tuple(values),
                batch_size=settings["batch_size"],
                microbatch_size=settings["microbatch_size"],
            )
            program = Program(learner, course.sample, self._bound("augment", settings))
            state, metrics = course.rehearse(program, values)
        if course.metric not in metrics:
            raise unknown("`metric`", course.metric, metrics, "what the workload's task measures")
        declared = dict.fromkeys(learner.optimizer.hparams if own else (), own)
        for name, path in (declared | dict.fromkeys(workload.hparams, self._request.path)).items():
            if name in values and name not in learner.names_read:
                raise InputError(
                    f"{path}: `hparams` has {name!r}, which nothing reads. Take it "
                    f"out, or use one of {', '.join(sorted(learner.names_read - {'batch_size'}))}."
                )
        self._state_bytes[program] = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
        return program

    def _bound(self, name: str, settings: Settings) -> Callable[..., Any] | None:
        return getattr(self._workload, name) and self._workload.bind(name, settings)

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
    def _blaming_fields(self, data: Data, optimizer_file: str | None = None) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            cause = error.__cause__
            assert isinstance(cause, Exception)
            if isinstance(cause, InputError):
                cause = InputError(f"in `{error}`: {cause}").with_traceback(cause.__traceback__)
            own = optimizer_file if str(error) == "optimizer" else None
            blamed = catalog.blame(cause, Path(own or self._request.path), f"`{error}`")
            if isinstance(cause, jax.errors.ConcretizationTypeError):
                blamed = InputError(
                    f"{blamed} Inputs and `hparams` are traced: do not branch on them."
                )
            elif (
                str(error) == "model" and not data.classes and self._workload.task is CLASSIFICATION
            ):
                blamed = InputError(f"{blamed} (`data.classes` is empty: give `classes` in Data.)")
            raise blamed from cause
