"""The data and the functions of a workload, with their errors blamed on the user's file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import jax

from echo_bench import user_code
from echo_bench.config import algorithms, names
from echo_bench.config.points import resolved
from echo_bench.config.request import Request
from echo_bench.data.dataset import Data
from echo_bench.data.given import describe
from echo_bench.errors import InputError
from echo_bench.models.padding import Buckets
from echo_bench.settings import Settings
from echo_bench.study.records import Cell, Point
from echo_bench.training.step import FieldError, Learner, in_field
from echo_bench.training.submissions.file import Submission
from echo_bench.training.submissions.program import NO_OPTIMIZER

T = TypeVar("T")


class Parts:
    """What both training and fingerprints are made from. `notes` has sentences for the user."""

    def __init__(self, request: Request) -> None:
        self._path, self._workload = request.path, request.workload
        self._execution, self._files = request.config.execution, request.config.files
        self._data_options = list(self._workload.options("data"))
        self._made: dict[str, Any] = {}
        self.notes: dict[str, None] = {}

    def data(self, options: Mapping[str, Any]) -> Data:
        def load() -> Data:
            with self.reading():
                data = self._workload.load_data(
                    self._execution.data, options, self._execution.cache
                )
            self.notes |= dict.fromkeys(describe(data))
            return data

        return self.once(["data"], options, load)

    def vocabularies(self) -> list[Path]:
        """The files of those that the loaded data uses."""
        loaded = (x for x in self._made.values() if isinstance(x, Data))
        return [Path(x) for data in loaded if isinstance(x := data.info.get("vocabulary"), str)]

    def covering(self, cell: Cell) -> Iterator[tuple[Settings, Point]]:
        """The settings and hyperparameters of a few points that cover the cell's choices."""
        for point in names.covering_points(self._workload, cell.settings, self._files):
            settings, values, _ = resolved(self._workload, cell.settings, self._files, point, 1)
            yield settings, values

    def learner(self, settings: Settings, values: Mapping[str, float]) -> Learner:
        data = self.data(settings.named)
        with in_field("model"):
            model = self._workload.build_model(data, settings.named, settings.precision)
        if isinstance(
            optimizer := algorithms.optimizer(settings.optimizer, self._files), Submission
        ):
            own = {name: x for name, x in values.items() if name in self._workload.hparams}
            optimizer, values = NO_OPTIMIZER, algorithms.of_model(self._workload) | own
        return Learner(
            model=model,
            task=self._workload.task,
            optimizer=optimizer,
            schedule=algorithms.find("schedule", settings.schedule, self._files),
            names=tuple(values),
            batch_size=settings.batch_size,
            microbatch_size=settings.microbatch_size,
            batch_augment=self.bound("batch_augment", settings),
            buckets=Buckets(lengths) if (lengths := self._workload.buckets) else None,
        )

    def bound(self, name: str, settings: Settings) -> Callable[..., Any] | None:
        return getattr(self._workload, name) and self._workload.bind(name, settings.named)

    def once(self, what: Iterable[Any], options: Mapping[str, Any], make: Callable[[], T]) -> T:
        """What `make` gave for `what`, on the data that these options load."""
        key = repr([*what, *map(options.get, self._data_options)])
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise user_code.blame(error, self._path, "`data`") from error

    @contextmanager
    def blaming_fields(
        self, data: Data, sources: Mapping[str, Path | None] | None = None
    ) -> Iterator[None]:
        """`sources` has the file of each field that is not in the workload's."""
        try:
            yield
        except FieldError as error:
            cause = error.__cause__
            assert isinstance(cause, Exception)
            if isinstance(cause, InputError):
                cause = InputError(f"in `{error}`: {cause}").with_traceback(cause.__traceback__)
            path = (sources or {}).get(str(error)) or self._path
            blamed = user_code.blame(cause, path, f"`{error}`")
            if isinstance(cause, jax.errors.ConcretizationTypeError):
                blamed = InputError(
                    f"{blamed} Inputs and `hparams` are traced: do not branch on them."
                )
            elif str(error) == "model" and not data.classes and self._workload.classifies:
                blamed = InputError(f"{blamed} (`data.classes` is empty: give `classes` in Data.)")
            raise blamed from cause
