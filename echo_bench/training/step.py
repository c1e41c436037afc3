"""What one device computes: initialisation, updates and measurements, as pure functions."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax

from echo_bench.errors import InputError, unknown
from echo_bench.models.padding import Buckets
from echo_bench.models.pure import DEVICE_AXIS, Adapted, Arguments, Model, PyTree
from echo_bench.models.task import CLASSIFICATION, DeviceBatch, Task, as_function
from echo_bench.training import freezing
from echo_bench.training.devices import Function
from echo_bench.training.optimizers import Optimizer
from echo_bench.training.schedules import Schedule

# Under `auto`, a batch has this entry: the device's share of the fresh examples before the step.
SPENT = "echo_bench/spent"
T = TypeVar("T")
# The sums of the gradients, the loss and the weight; the model's state; each example's loss.
_Sums = tuple[tuple[PyTree, jax.Array, jax.Array], PyTree, PyTree]


def derive(seed: int, *names: str | int) -> int:
    """A 32-bit seed for one purpose, unrelated to the seeds for all others."""
    return int.from_bytes(hashlib.sha256(repr((seed, *names)).encode()).digest()[:4])


class State(NamedTuple):
    """A trial. All that differs between trials is in here, so they share one compiled step.

    Attributes:
        model: What gradients do not update, such as running statistics.
        values: The hyperparameters in the order of `Learner.names`, then the schedule's length.
        counters: The updates so far, and the seed of the step's random stream.
        frozen: The parameters that do not train, where `params` has None. Trials share them, so
            only the state that a compiled function is called on has them.
    """

    params: PyTree
    model: PyTree
    optimizer: PyTree
    values: jax.Array
    counters: jax.Array
    frozen: PyTree = None

    @property
    def all_params(self) -> PyTree:
        return self.params if self.frozen is None else freezing.joined(self.params, self.frozen)


class FieldError(Exception):
    """A workload's function raised while it was traced. The cause is what it raised."""


@contextmanager
def in_field(name: str) -> Iterator[None]:
    try:
        yield
    except FieldError:
        raise
    except Exception as error:
        raise FieldError(name) from error


class _Hparams(dict[str, PyTree]):
    """Notes which names are read, so that one that nothing reads can be refused."""

    read: set[str]

    def __getitem__(self, name: str) -> PyTree:
        if name not in self:
            raise unknown("hyperparameter", name, self, "the workload's `hparams`")
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: PyTree = None) -> PyTree:
        return self[name] if name in self else default  # noqa: SIM401


@dataclass(frozen=True)
class Learner:
    """A model with its task and its optimizer.

    With `by_example`, a call takes one step, and its loss is followed by that of each example.
    If the task gives no such losses and `mean_will_do`, each gets the mean on its device.
    `added` names the additions that wrap its optimizer.
    """

    model: Model
    task: Task
    optimizer: Optimizer
    schedule: Schedule
    names: tuple[str, ...]
    batch_size: int
    microbatch_size: int | None
    by_example: bool = False
    names_read: set[str] = field(default_factory=set)
    batch_augment: Callable[[jax.Array, DeviceBatch], DeviceBatch] | None = None
    buckets: Buckets | None = None
    mean_will_do: bool = False
    freeze: str | None = None
    added: tuple[str, ...] = ()

    @property
    def classifies(self) -> bool:
        """Whether the task measures as the built-in classification does."""
        return self.task.measure is CLASSIFICATION.measure

    def init_model(self, seed: jax.Array, batch: DeviceBatch) -> tuple[PyTree, PyTree]:
        inputs = self._inputs(batch)
        with in_field("model"):
            # The default generator compiles anew for each layer's shape: 4 times as long.
            return self.model.init(jax.random.key(seed, impl="unsafe_rbg"), inputs)

    def init_trial(
        self, params: PyTree, model: PyTree, values: jax.Array, seed: jax.Array
    ) -> State:
        with in_field("optimizer"):
            optimizer = self._transformation(values).init(params)
        state = State(params, model, optimizer, values, jnp.stack([jnp.uint32(0), seed]))
        # Copies, since a trial's memory is donated. Strong types, or the step would compile twice.
        return jax.tree.map(lambda x: jnp.array(x, x.dtype), state)

    def advance(
        self, batches: DeviceBatch, count: jax.Array, state: State
    ) -> tuple[State, jax.Array]:
        """Updates on the first `count` of a stack of batches, and returns the loss of each."""
        depth = len(jax.tree.leaves(batches)[0])

        if self.by_example:
            state, loss, each = self._update(state, jax.tree.map(lambda x: x[0], batches))
            return state, jnp.append(loss, jax.lax.all_gather(each, DEVICE_AXIS))

        def body(
            index: jax.typing.ArrayLike, carry: tuple[State, jax.Array]
        ) -> tuple[State, jax.Array]:
            state, loss, _ = self._update(carry[0], jax.tree.map(lambda x: x[index], batches))
            return state, carry[1].at[index].set(loss)

        start = (state, jnp.zeros(depth))
        # On the CPU, convolutions run many times slower inside a loop.
        return body(0, start) if depth == 1 else jax.lax.fori_loop(0, count, body, start)

    def is_finite(self, batch: DeviceBatch, state: State) -> jax.Array:
        """Whether the loss, the gradients and the model's new state are."""
        leaves = jax.tree.leaves(self._means(state, batch, jax.random.key(0)))
        floats = [x for x in leaves if jnp.issubdtype(x.dtype, jnp.inexact)]
        return jnp.stack([jnp.isfinite(x).all() for x in floats]).all()

    def losses(self, batch: DeviceBatch, state: State) -> tuple[jax.Array, PyTree]:
        """The training loss without an update, and with `by_example` that of each example."""
        key = jax.random.fold_in(jax.random.key(0), jax.lax.axis_index(DEVICE_AXIS))
        _, loss, _, each = self._means(state, batch, key)
        return loss, jax.lax.all_gather(each, DEVICE_AXIS) if self.by_example else None

    def evaluated(self, state: State) -> State:
        """With the parameters that are measured, which may be an average."""
        with in_field("optimizer"):
            return state._replace(params=self.optimizer.evaluated(state.optimizer, state.params))

    def predict(self, batch: DeviceBatch, state: State) -> PyTree:
        state = self.evaluated(state)
        if not self.task.predict:
            return self._apply(state, batch, jax.random.key(0), train=False)[0]
        with in_field("task.predict"):
            return self.task.predict(self._evaluated_model(state), batch)

    def measure(self, batch: DeviceBatch, state: State) -> dict[str, jax.Array]:
        return self._in_bucket(partial(self._measure, state), batch)

    def augmented(self, key: jax.Array, batch: DeviceBatch) -> DeviceBatch:
        """What `batch_augment` makes of a device's part of a batch. All devices give one key."""
        if not self.batch_augment:
            return batch
        with in_field("batch_augment"):
            # The small numbers give each device's key for the model.
            result = self.batch_augment(jax.random.fold_in(key, 2**31 - 1), batch)
            if not isinstance(result, Mapping) or _length(result) != _length(batch):
                raise InputError("it must return the whole batch, as a dict with as many examples.")
        return result

    def _evaluated_model(self, state: State) -> PyTree:
        if isinstance(self.model, Adapted):
            return self.model.module(state.all_params, state.model)
        mode = {"train": False, "key": jax.random.key(0), "hparams": self._hparams(state.values)}
        apply = partial(self.model.apply, state.all_params, state.model, **mode)
        return lambda first, *more: apply(Arguments((first, *more)) if more else first)[0]

    def _in_bucket(self, function: Callable[[DeviceBatch], T], batch: DeviceBatch) -> T:
        if not self.buckets:
            return function(batch)
        with in_field("buckets"):
            return self.buckets.call(function, batch)

    def _measure(self, state: State, batch: DeviceBatch) -> dict[str, jax.Array]:
        outputs = self.predict(batch, state)
        with in_field("task.measure"):
            rows = dict(self.task.measure(outputs, batch))
            for name, values in rows.items():
                if jnp.shape(values)[:1] != (_length(batch),):
                    raise InputError(
                        f"{name!r} must have one row for each example. Do not average."
                    )
        return rows

    def _update(self, state: State, batch: DeviceBatch) -> tuple[State, jax.Array, PyTree]:
        step, seed = state.counters
        shared = jax.random.fold_in(jax.random.key(seed), step)
        key = jax.random.fold_in(shared, jax.lax.axis_index(DEVICE_AXIS))
        batch = dict(batch)
        spent = jax.lax.psum(batch.pop(SPENT), DEVICE_AXIS) if SPENT in batch else None
        batch = dict(self.augmented(shared, batch))
        gradients, loss, model, each = self._means(state, batch, key)
        with in_field("optimizer"):
            updates, optimizer = self._transformation(state.values, spent).update(
                gradients,
                state.optimizer,
                state.params,
                value=loss,
                grad_fn=lambda params: self._means(state._replace(params=params), batch, key)[0],
            )
        state = state._replace(
            params=optax.apply_updates(state.params, updates),
            model=model,
            optimizer=optimizer,
            counters=state.counters.at[0].add(1),
        )
        return state, loss, each

    def _means(self, state: State, batch: DeviceBatch, key: jax.Array) -> tuple[PyTree, ...]:
        """The gradients and the loss over all devices, and the rest of what `_accumulate` gives."""
        sums, model, each = self._accumulate(state, batch, key)
        # XLA keeps an all-reduce among one CPU device, which a small step can feel.
        if jax.lax.axis_size(DEVICE_AXIS) > 1:
            sums = jax.lax.psum(sums, DEVICE_AXIS)
            model = _average(model, lambda x: jax.lax.pmean(x, DEVICE_AXIS), lambda x: x)
        gradients, loss, weight = sums
        weight = jnp.where(weight > 0, weight, 1)
        gradients = jax.tree.map(lambda x: (x / weight).astype(x.dtype), gradients)
        return gradients, loss / weight, model, each

    def _accumulate(self, state: State, batch: DeviceBatch, key: jax.Array) -> _Sums:
        """Over this device's part of the batch, a microbatch at a time."""
        size = _length(batch)
        most = self.microbatch_size or size
        parts = next(n for n in range(1, size + 1) if size % n == 0 and size // n <= most)

        def gradients(part: DeviceBatch, key: jax.Array) -> _Sums:
            return self._in_bucket(lambda cut: self._gradients(state, cut, key), part)

        def add(sums: PyTree, part: tuple[DeviceBatch, jax.Array]) -> tuple[PyTree, PyTree]:
            more, *rest = gradients(*part)
            return jax.tree.map(jnp.add, sums, more), rest

        if parts == 1:
            return gradients(batch, key)
        with in_field("buckets"):
            order = jnp.argsort(self.buckets.of_examples(batch)) if self.buckets else None
        if order is not None:
            batch = {name: values[order] for name, values in batch.items()}
        batches = jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), batch)
        zeros = (jax.tree.map(jnp.zeros_like, state.params), jnp.zeros(()), jnp.zeros(()))
        sums, (models, each) = jax.lax.scan(add, zeros, (batches, jax.random.split(key, parts)))
        model = _average(models, lambda x: x.mean(axis=0), lambda x: x[0])
        each = jax.tree.map(jnp.ravel, each)
        return sums, model, each if order is None or each is None else each[jnp.argsort(order)]

    def _gradients(self, state: State, batch: DeviceBatch, key: jax.Array) -> _Sums:
        def total_loss(params: PyTree) -> tuple[jax.Array, PyTree]:
            outputs, model = self._apply(state._replace(params=params), batch, key, train=True)
            with in_field("task.loss"):
                result = self.task.loss(outputs, batch, self._hparams(state.values))
                losses, weights = result if isinstance(result, tuple) else (result, None)
                weight = jnp.size(losses) if weights is None else jnp.sum(weights)
                each, count = None, _length(batch)
                if self.mean_will_do and jnp.shape(losses)[:1] != (count,):
                    each = jnp.full(count, jnp.sum(losses, dtype=jnp.float32) / weight)
                elif self.by_example:
                    each = _by_example(losses, weights, count)
                return jnp.sum(losses, dtype=jnp.float32), (jnp.float32(weight), model, each)

        differentiated = jax.value_and_grad(total_loss, has_aux=True)
        (loss, (weight, model, each)), gradients = differentiated(state.params)
        return (gradients, loss, weight), model, each

    def _apply(self, state: State, batch: DeviceBatch, key: jax.Array, *, train: bool) -> PyTree:
        inputs, hparams = self._inputs(batch), self._hparams(state.values)
        with in_field("model"):
            return self.model.apply(
                state.all_params, state.model, inputs, train=train, key=key, hparams=hparams
            )

    def _inputs(self, batch: DeviceBatch) -> PyTree:
        with in_field("task.inputs"):
            return as_function(self.task.inputs)(batch)

    def _hparams(self, values: jax.Array) -> _Hparams:
        hparams = _Hparams({name: values[index] for index, name in enumerate(self.names)})
        hparams["batch_size"] = self.batch_size
        hparams.read = self.names_read
        return hparams

    def _transformation(self, values: jax.Array, spent: jax.Array | None = None) -> PyTree:
        """With `spent`, the schedule follows the fresh examples and not the steps."""
        hparams = self._hparams(values)

        def rate(step: jax.typing.ArrayLike) -> jax.Array:
            done = jnp.asarray(step) if spent is None else spent / self.batch_size
            with in_field("schedule"):
                return self.schedule.rate(done, values[-1], hparams)

        return optax.with_extra_args_support(self.optimizer.build(rate, hparams))


def _length(batch: DeviceBatch) -> int:
    return len(jax.tree.leaves(batch)[0])


def _by_example(losses: jax.Array, weights: jax.Array | None, count: int) -> jax.Array:
    """Each example's mean loss. Weights that are not by example only scale all of them."""
    if jnp.shape(losses)[:1] != (count,):
        raise InputError("the policy needs a loss for each example. Do not average.")
    if weights is None or jnp.shape(weights)[:1] != (count,):
        weights = jnp.ones_like(losses)
    sums, totals = (jnp.reshape(x, (count, -1)).sum(1, jnp.float32) for x in (losses, weights))
    return sums / jnp.where(totals > 0, totals, 1)


def _average(tree: PyTree, of_floats: Function, of_others: Function) -> PyTree:
    return jax.tree.map(
        lambda x: of_floats(x) if jnp.issubdtype(x.dtype, jnp.floating) else of_others(x), tree
    )
