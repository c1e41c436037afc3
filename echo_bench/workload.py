"""The one contract that built-in and users' workloads share."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from flax import linen, nnx

from echo_bench.credentials import is_concealed
from echo_bench.data.cache import Loading, loading
from echo_bench.data.checks import check_classes
from echo_bench.data.dataset import Data
from echo_bench.data.remote import local_data
from echo_bench.data.splits import Indexed, Split
from echo_bench.data.workload_data import checked
from echo_bench.errors import InputError
from echo_bench.models.padding import Buckets
from echo_bench.models.pure import Model, from_linen, from_nnx
from echo_bench.models.task import CLASSIFICATION, Task
from echo_bench.settings import GOALS, Values
from echo_bench.storage.files import is_url

if TYPE_CHECKING:
    from echo_bench.training.optimizers import Optimizer
    from echo_bench.training.schedules import Schedule

# What each function is given by position.
_ARGUMENTS = {
    "data": ("path",),
    "model": ("data",),
    "augment": ("key", "example"),
    "host_augment": ("rng", "example"),
    "batch_augment": ("key", "batch"),
    "eval_transform": ("example",),
}
_NOT_STREAMED = (
    "This data is read from a local copy, so no time spent on the network is measured. Unpacked "
    "IDX files (from a server that sends ranges), image files and large TFDS data on gs:// stream."
)
_SUPPLIED = ("rngs", "dtype")
_MOST_COUNTED_CLASSES = 10_000_000
# Options that every workload has. They reach the checks of its data, and any built-in reader.
CHECKS_OPTIONS = {"group_by": "auto", "allow_overlap": False}


class _Implied(str):
    """A metric or a goal that nobody stated. It is worked out anew by `dataclasses.replace`."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A model, its data and a target. A workload file assigns one to the name `workload`.

    Every further parameter of `data`, `model` or an augmentation whose default is a number, text,
    None or a list of those is an *option*: `--set` and `--grid` reach it by name.

    Attributes:
        data: `(path) -> Data`, where `path` is the text of `--data`, or None. For a URL
            it is the path of a local copy; see `local_data`.
        model: `(data, rngs) ->` an NNX module, or `(data) ->` a Linen module or a `Model`. With a
            parameter `dtype`, it is given the type to compute in, and with `weights_name` the value
            of `weights`. A module is called on the task's inputs, and also given `train`, `key` or
            `hparams` if it names them.
        target: The value of `metric` to reach. `echo-bench target` proposes one.
        budget: The most fresh examples that a trial may use.
        task: The loss and the metrics; by default classification of `label`.
        augment: `(key, example) -> example`, in JAX. Validation examples do not pass through it.
        host_augment: `(rng, example) -> example`, in NumPy on the host and before `augment`. `rng`
            is a `numpy.random.Generator`. It runs once a read, or under before_augment once a use.
        batch_augment: `(key, batch) -> batch`, in JAX, as for mixup. Like dropout it is part of the
            step, so it draws anew under every arm. Each device gets its part, and the same key.
        eval_transform: `(example) -> example`, in NumPy, for validation and test examples. It is
            their fixed crop, where a read is larger than the model's input.
        weights: A hub name or a path of pretrained weights, which replace the initial ones.
        freeze: A regular expression. Parameters in whose dotted names it is found do not train.
        metric: The name of one of the task's metrics; by default the task's `metric`.
        goal: "max" or "min": the direction in which `metric` improves. A built-in metric has
            its own, and any other needs one.
        eval_every: Evaluate every so many steps, which favours echoing. By default all arms are
            evaluated at the same counts of fresh examples.
        optimizer: A built-in optimizer's name, a path from the workload's file, or an `Optimizer`.
        schedule: Likewise. It and `space` are for `optimizer`, and by default that optimizer's.
        space: A built-in search space's name, a path from the workload's file, or the space itself.
        hparams: Defaults for hyperparameters, and any that the model reads itself. One whose
            default is None is left out of the `hparams` that the model gets, until it is set.
        variants: Named changes of options and settings, each with its own `target`.
        microbatch_size: The most examples that a device takes at once. Larger batches accumulate.
        buckets: For entries of varying length, shorter lengths to compute at where the examples
            fit, as in `{"tokens": (16, 32)}`. Microbatches then hold examples of like length.
        steps_per_call: Steps fused into one compiled call. It helps small dense models.
        name: What a study calls it, if it is given as an object. A file's has the file's name.
        secrets: The values that a run gives to options and that a study must not hold.
    """

    data: Callable[..., Data]
    model: Callable[..., nnx.Module | linen.Module | Model]
    target: float | None = None
    budget: int
    task: Task = CLASSIFICATION
    augment: Callable[..., Any] | None = None
    host_augment: Callable[..., Any] | None = None
    batch_augment: Callable[..., Any] | None = None
    eval_transform: Callable[..., Any] | None = None
    weights: str | Path | None = None
    freeze: str | None = None
    metric: str = _Implied("accuracy")
    goal: str = _Implied("max")
    batch_size: int = 128
    buffer_size: int = 1024
    eval_every: int | None = None
    eval_batch_size: int | None = None
    optimizer: "str | Path | Optimizer" = "nesterov"
    schedule: "str | Path | Schedule | None" = None
    space: str | Path | Mapping[str, object] | Sequence[Values] | None = None
    hparams: Mapping[str, float | None] = field(default_factory=dict)
    variants: Mapping[str, Values] = field(default_factory=dict)
    microbatch_size: int | None = None
    buckets: Mapping[str, Sequence[int]] | None = None
    steps_per_call: int = 1
    name: str = "workload"
    secrets: Mapping[str, object] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.task, Task):
            raise InputError(f"`task` must be an echo_bench.Task, not {self.task!r}.")
        if isinstance(self.metric, _Implied):
            object.__setattr__(self, "metric", _Implied(self.task.metric))
        if not self.states_goal:
            object.__setattr__(self, "goal", _Implied(GOALS.get(str(self.metric), "max")))
        for name, arguments in _ARGUMENTS.items():
            function = getattr(self, name)
            if function is not None or name in ("data", "model"):
                _check_signature(name, function, arguments)
        if self.buckets is not None:
            Buckets(self.buckets)
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w .+-]*", self.name):
            raise InputError(f"`name` is {self.name!r}. Use letters, digits, spaces and . + - _")
        if not isinstance(self.hparams, Mapping):
            raise InputError(f"`hparams` must map names to numbers, not be {self.hparams!r}.")
        for name, settings in self.variants.items():
            if name == "base" or not isinstance(settings, Mapping):
                raise InputError(
                    f"The variant {name!r} must be a dict of settings, and not be called base."
                )

    def options(self, *fields: str) -> dict[str, Any]:
        """The options of the named functions (by default all), with their defaults."""
        found: dict[str, Any] = {}
        for name in fields or _ARGUMENTS:
            if function := getattr(self, name):
                parameters = list(inspect.signature(function).parameters.values())
                for parameter in parameters[len(_ARGUMENTS[name]) :]:
                    if _is_plain(parameter.default) and parameter.name not in _SUPPLIED:
                        first = found.setdefault(parameter.name, parameter.default)
                        if first != parameter.default:
                            raise InputError(
                                f"The option {parameter.name!r} has the defaults {first!r} and, in "
                                f"`{name}`, {parameter.default!r}. Give it one, or rename one."
                            )
        return (CHECKS_OPTIONS if "data" in (fields or _ARGUMENTS) else {}) | found

    def bind(self, name: str, settings: Values) -> Callable[..., Any]:
        """The function in field `name`, with its options taken from `settings` where given."""
        given = {key: x for key, x in {**settings, **self.secrets}.items() if not is_concealed(x)}
        chosen = {
            key: tuple(given[key]) if isinstance(default, tuple) else given[key]
            for key, default in self.options(name).items()
            if key in given and key in inspect.signature(getattr(self, name)).parameters
        }
        return partial(getattr(self, name), **chosen)

    def load_data(self, path: str | None, settings: Values, cache: str | None = None) -> Data:
        """The data with every split as a `Split`, a validation split, and any classes named."""
        own = inspect.signature(self.data).parameters
        chosen = {k: settings.get(k, x) for k, x in CHECKS_OPTIONS.items() if k not in own}
        with loading(Loading(cache, **chosen)):
            data = self.bind("data", settings)(path and local_data(path))
            if not isinstance(data, Data):
                raise InputError(
                    f"`data` must return an echo_bench.Data, not {type(data).__name__}."
                )
            held_out, data = data.validation is None, checked(data)
        notes = (*data.notes, *[_NOT_STREAMED] * bool(path and is_url(path) and not data.streamed))
        given = map(str, range(data.classes)) if isinstance(data.classes, int) else data.classes
        classes = tuple(given)
        if self.classifies and (labels := _labels(data)):
            if not classes and not held_out:
                train, held = (np.unique(x).astype(str).tolist() for x in labels)
                check_classes(train, held, "`data`, which gives no `classes`")
            classes = _checked_classes(classes, *_range(labels))
        return dataclasses.replace(data, classes=classes, notes=notes)

    def build_model(
        self, data: Data, settings: Values, precision: str, weights: str | None = None
    ) -> Model:
        """The model as pure functions. `precision` is "float32" or "bfloat16"."""
        build = partial(self.bind("model", settings), _with_numbered_classes(data))
        if self.takes_dtype:
            build = partial(build, dtype=jnp.dtype(precision))
        if _needs_weights_name(self.model):
            build = partial(build, weights_name=weights)
        if "rngs" in inspect.signature(self.model).parameters:
            return from_nnx(lambda rngs: _expect(build(rngs=rngs), nnx.Module))
        model = _expect(build(), linen.Module | Model)
        return model if isinstance(model, Model) else from_linen(model)

    def summarizer(self, data: Data) -> Callable[[Mapping[str, np.ndarray]], Mapping[str, float]]:
        """The task's `summarize` for this data, as a function of the rows alone."""
        given = _with_numbered_classes(data)
        return lambda rows: self.task.summarize(rows, given)

    @property
    def classifies(self) -> bool:
        """Whether the task is the built-in classification, on any inputs."""
        return dataclasses.replace(self.task, inputs=CLASSIFICATION.inputs) == CLASSIFICATION

    @property
    def states_goal(self) -> bool:
        return not isinstance(self.goal, _Implied)

    @property
    def takes_dtype(self) -> bool:
        return "dtype" in inspect.signature(self.model).parameters


def name_example(name: str, split: Split, index: int) -> str:
    """An example of the split called `name`, as the workload's `data` gave it."""
    if isinstance(split, Indexed) and split.rows is not None:
        held = ", which is held out for validation," if name != "train" else ""
        return f"Example {split.rows[index]} of `train`{held}"
    if split.size is None:
        return f"The example at position {index} of `{name}`, in the order of reading,"
    return f"Example {index} of `{name}`"


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _needs_weights_name(model: Callable[..., object]) -> bool:
    """With a default, that parameter is an option."""
    parameter = inspect.signature(model).parameters.get("weights_name")
    return parameter is not None and parameter.default is parameter.empty


def _check_signature(name: str, function: object, arguments: tuple[str, ...]) -> None:
    wanted = f"`{name}` must be a function of ({', '.join(arguments)})"
    if not callable(function) or isinstance(function, nnx.Module | linen.Module):
        raise InputError(f"{wanted}, not a {type(function).__name__}.")
    signature = inspect.signature(function)
    supplied = [key for key in _SUPPLIED if name == "model" and key in signature.parameters]
    supplied += ["weights_name"] * (name == "model" and _needs_weights_name(function))
    try:
        signature.bind(*arguments, **dict.fromkeys(supplied))
    except TypeError as error:
        raise InputError(f"{wanted}, with defaults for any other parameters: {error}.") from error


def _expect(model: Any, kind: Any) -> Any:
    if not isinstance(model, kind):
        raise InputError(
            f"`model` returned a {type(model).__name__}. Take `rngs` and return an NNX module, or "
            "leave `rngs` out and return a Linen module or an echo_bench.Model."
        )
    return model


def _checked_classes(given: tuple[str, ...], least: int, greatest: int) -> tuple[str, ...]:
    if not given and greatest >= _MOST_COUNTED_CLASSES:
        raise InputError(
            f"`data` has labels up to {greatest:,}, which are too many to count as classes. Number "
            "the classes from 0, or give a `task` if the labels are quantities."
        )
    classes = given or tuple(map(str, range(greatest + 1)))
    if least < 0 or greatest >= len(classes):
        raise InputError(
            f"`data` has labels from {least} to {greatest} for {len(classes)} `classes`. "
            "Number the classes from 0."
        )
    return classes


@dataclass(frozen=True)
class _Numbers(Sequence[str]):
    """The names "0", "1" and so on, which take no memory however many they are."""

    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        found = self.numbers[index]
        return _Numbers(found) if isinstance(found, range) else str(found)


def _with_numbered_classes(data: Data) -> Data:
    """A user's own task may classify too, and its functions may count on `data.classes`."""
    if data.classes or not (labels := _labels(data)):
        return data
    return dataclasses.replace(data, classes=_Numbers(range(_range(labels)[1] + 1)))


def _labels(data: Data) -> list[np.ndarray]:
    """The labels of training and of validation, where all are whole numbers in memory."""
    labels = [x.labels() if isinstance(x, Indexed) else None for x in (data.train, data.validation)]
    whole = [x for x in labels if x is not None and np.issubdtype(x.dtype, np.integer)]
    return whole if len(whole) == len(labels) else []


def _range(labels: list[np.ndarray]) -> tuple[int, int]:
    return min(int(x.min()) for x in labels), max(int(x.max()) for x in labels)
