"""A program whose steps a submission takes. It compiles them itself, anew for each trial."""

import inspect
import threading
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from echo_bench.data.dataset import Batch
from echo_bench.errors import InputError
from echo_bench.models.pure import Pair, PyTree
from echo_bench.models.task import DeviceBatch
from echo_bench.study.records import Curve, metric_column
from echo_bench.training import devices
from echo_bench.training.optimizers import Optimizer
from echo_bench.training.program import Pretrained, Program
from echo_bench.training.step import Learner, State, in_field
from echo_bench.training.submissions import stand_ins
from echo_bench.training.submissions.file import SPACE_FILE, Submission
from echo_bench.training.submissions.workload import AlgoPerfWorkload, as_algoperf_batch

# That of a learner which only initialises and measures.
NO_OPTIMIZER = Optimizer(build=lambda rate, hparams: optax.identity(), hparams={"learning_rate": 0})
# A submission's selection of data is tried at so many first steps, and at as many later ones.
_STEPS_TRIED = 32
_NUMBERS = jax.Array | np.ndarray | np.generic | int | float
_FIXED = FunctionType | partial | str


class Run:
    """One trial: the calls that AlgoPerf's runner makes, in its order.

    It stands where a trial's `State` would, and changes in place.

    Attributes:
        state: What the submission gave last. Under pmap, its arrays have a first axis of devices.
        loss: That of the first batch since the last evaluation, once `loss_is_due` is false.
        results: The step and the metrics of each evaluation so far.
        compiled: When it has been compiling, since the program last asked.
    """

    def __init__(
        self,
        submission: Submission,
        workload: AlgoPerfWorkload,
        state: State,
        hparams: Mapping[str, Any],
    ) -> None:
        self.workload, self.seed = workload, int(state.counters[1])
        self.step, self.complete, self.loss, self.loss_is_due = 0, False, jnp.zeros(()), True
        self.results: list[tuple[int, dict[str, float]]] = []
        self.compiled: list[tuple[float, float]] = []
        with in_field("optimizer"):
            self._module = submission.fresh_module()
            fields: Any = namedtuple("Hyperparameters", list(hparams))  # type: ignore[misc]
            self._hyperparameters = fields(**hparams) if hparams else None
        with self._in_its_code():
            optimizer = self._module.init_optimizer_state(
                workload, state.params, state.model, self._hyperparameters, self._key(0)
            )
        self._takes = inspect.signature(self._module.update_params).parameters
        self.state = state._replace(optimizer=optimizer)
        self._first = self._form()

    def update(self, batch: PyTree) -> None:
        if not self.complete:
            self.check_selection(batch, self.step)
            clock = MappingProxyType({"accumulated_submission_time": float(self.step)})
            more = {"train_state": clock} if "train_state" in self._takes else {}
            self._call(self._module.update_params, self._key(1), batch=batch, **more)
        self.step += 1

    def prepare_for_eval(self) -> None:
        """After training is complete, it is called once more."""
        if function := vars(self._module).get("prepare_for_eval"):
            self._call(function, self._key(2))
        if self.complete:
            vars(self._module).pop("prepare_for_eval", None)
        self.loss_is_due = True

    def check_selection(self, batch: PyTree, step: int) -> None:
        """Refuses a `data_selection` that does anything but pass the next batch on."""
        if not (select := getattr(self._module, "data_selection", None)):
            return
        drawn, state = list[PyTree](), self.state

        def queue() -> Iterator[PyTree]:
            while len(drawn) < 2:
                drawn.append(jax.tree.map(lambda x: x, batch))
                yield drawn[-1]
            raise _own_selection(step)

        with self._in_its_code():
            given = self.workload, queue(), state.optimizer, state.params, state.model
            selected = select(*given, self._hyperparameters, step, self._key(3))
            if len(drawn) != 1 or not _same(selected, batch):
                raise _own_selection(step)

    @property
    def nbytes(self) -> int:
        return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(self.state))

    def saved(self) -> list[PyTree] | None:
        """Its numbers, or None unless a new run with these numbers would be this one."""
        leaves = jax.tree.leaves(self._all())
        if self._form() != self._first or not all(isinstance(x, _NUMBERS | _FIXED) for x in leaves):
            return None
        return [_as_array(leaf) for leaf in leaves if isinstance(leaf, _NUMBERS)]

    def restore(self, numbers: list[np.ndarray]) -> "Run":
        stored = iter(numbers)

        def replaced(leaf: PyTree) -> PyTree:
            if not isinstance(leaf, _NUMBERS):
                return leaf
            if not isinstance(leaf, jax.Array):
                return next(stored) if isinstance(leaf, np.ndarray) else type(leaf)(next(stored))
            values: PyTree = next(stored)
            values = jax.random.wrap_key_data(values) if _is_key(leaf) else values
            return jax.device_put(values, leaf.sharding if leaf.committed else None)

        restored = jax.tree.map(replaced, self._all())
        self.state, self.step, self.complete, self.loss, self.loss_is_due = restored
        return self

    def _all(self) -> PyTree:
        return self.state, self.step, self.complete, self.loss, self.loss_is_due

    def _form(self) -> object:
        leaves, structure = jax.tree.flatten(self._all())
        arrays = (_as_array(x) if isinstance(x, _NUMBERS) else x for x in leaves)
        return structure, [(x.shape, x.dtype) if isinstance(x, _NUMBERS) else x for x in arrays]  # type: ignore[union-attr]

    def _call(self, function: Callable[..., PyTree], rng: jax.Array, **more: object) -> None:
        state = self.state
        with self._in_its_code():
            try:
                optimizer, params, model = function(
                    workload=self.workload,
                    current_param_container=state.params,
                    current_params_types=self.workload.model_params_types,
                    model_state=state.model,
                    hyperparameters=self._hyperparameters,
                    loss_type=self.workload.loss_type,
                    optimizer_state=state.optimizer,
                    eval_results=self.results,
                    global_step=self.step,
                    rng=rng,
                    **more,
                )
            except Exception as error:
                # By its name, since the user's program may have imported AlgoPerf itself.
                if type(error).__name__ != "TrainingCompleteError":
                    raise
                self.complete = True
            else:
                self.state = state._replace(params=params, model=model, optimizer=optimizer)

    @contextmanager
    def _in_its_code(self) -> Iterator[None]:
        with in_field("optimizer"):
            try:
                yield
            except (AttributeError, TypeError) as error:
                if not str(error).startswith(f"'{type(self._hyperparameters).__name__}' object"):
                    raise
                raise InputError(
                    f"{error}. It seems to read a hyperparameter that was not given. Put its "
                    f"{SPACE_FILE} beside it, give `sweep` a --space, or --set each value."
                ).with_traceback(error.__traceback__) from error

    def _key(self, use: int) -> jax.Array:
        """Keys are plain pairs of numbers there."""
        words = np.random.SeedSequence([self.seed, self.step, use]).generate_state(2)
        return jax.device_put(words)


class SubmissionProgram(Program):
    """`defaults` has the hyperparameters of the model and the loss, which a trial's may replace."""

    is_small = False

    def __init__(
        self,
        learner: Learner,
        sample: Batch,
        augment: Callable[..., DeviceBatch] | None,
        submission: Submission,
        defaults: Mapping[str, float],
        pretrained: Pretrained | None = None,
    ) -> None:
        super().__init__(learner, sample, augment, pretrained=pretrained)
        self._submission, self._defaults = submission, defaults
        self.advance = self._advance

        def take(batches: DeviceBatch, index: jax.Array, step_and_seed: jax.Array) -> DeviceBatch:
            key = jax.random.fold_in(jax.random.key(step_and_seed[1]), step_and_seed[0])
            return learner.augmented(key, jax.tree.map(lambda x: x[index], batches))

        def converted(batch: DeviceBatch) -> PyTree:
            by_device = jax.vmap(partial(as_algoperf_batch, learner))(batch)
            whole = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), by_device)
            return by_device if submission.uses_pmap else whole

        self._take = devices.pmap(take, in_axes=(0, None, None))
        self._converted = jax.jit(converted, out_shardings=stand_ins.get_batch_dim_sharding())
        self._losses = devices.pmap(learner.losses, in_axes=(0, None), out_axes=None)

    def start(self, seed: int, steps: int, hparams: Sequence[Mapping[str, Any]]) -> list[Run]:
        runs, names = [], self.learner.names
        place = stand_ins.with_device_axis if self._submission.uses_pmap else stand_ins.replicate
        for each in hparams:
            own = {name: each.get(name, self._defaults.get(name)) for name in names}
            (state,) = super().start(seed, steps, [own])
            workload = AlgoPerfWorkload(self.learner, state, steps, own)
            params = workload.form.for_submission(state.params)
            state = state._replace(params=place(params), model=place(state.model))
            size = {"batch_size": self.learner.batch_size} if each else {}
            runs.append(Run(self._submission, workload, state, {**each, **size}))
        return runs

    def check(self, batches: DeviceBatch, state: Run) -> None:
        """A rule for selecting data may begin late, so later steps are tried too."""
        batch = self._converted(self._take(batches, 0, np.zeros(2, np.uint32)))
        # Its examples are alike, and a selection among them would not show.
        rng = np.random.default_rng(0)
        batch = jax.tree.map(lambda x: x + rng.integers(2, size=x.shape).astype(x.dtype), batch)
        later = np.linspace(_STEPS_TRIED, state.workload.step_hint - 1, _STEPS_TRIED, dtype=int)
        for step in (*range(1, _STEPS_TRIED), *later.tolist()):
            state.check_selection(batch, step)

    def before_evaluation(self, state: Run) -> None:
        with timing_compilation(state.compiled):
            state.prepare_for_eval()
        jax.block_until_ready(state.state.params)

    def compiling(self, state: Run) -> float:
        spans, state.compiled = state.compiled, []
        return sum(end - start for start, end in spans)

    def tell(self, state: Run, curve: Curve) -> None:
        names = [name for name in curve if name.startswith(metric_column(""))]
        for at in range(len(state.results), len(curve.get("step", ()))):
            state.results.append((curve["step"][at], {name: curve[name][at] for name in names}))

    def plain(self, state: Run) -> State:
        params, model = state.state.params, state.state.model
        if self._submission.uses_pmap:
            params, model = devices.settle(_without_device_axis(params, model))
        params, model = devices.replicate((state.workload.form.for_model(params), model))
        return state.state._replace(params=params, model=model, optimizer=optax.EmptyState())

    def saved(self, state: Run) -> list[PyTree] | None:
        return state.saved()

    def restored(self, like: Run, leaves: list[np.ndarray]) -> Run:
        return like.restore(leaves)

    def _advance(self, batches: DeviceBatch, count: jax.Array, run: Run) -> tuple[Run, jax.Array]:
        """A submission does not report its loss, so one batch's stands for all between looks."""
        with timing_compilation(run.compiled):
            for index in range(int(count)):
                batch = self._take(batches, index, np.array([run.step, run.seed], np.uint32))
                devices.settle(batch)
                if run.loss_is_due or self.learner.by_example:
                    run.loss, each = devices.settle(self._losses(batch, self.plain(run)))
                    run.loss_is_due = False
                run.update(devices.settle(self._converted(batch)))
                devices.settle(run.state.params)
            losses = _once_there(run.loss, jax.tree.leaves(run.state.params)[0], int(count))
            return run, jnp.append(losses, each) if self.learner.by_example else losses


@jax.jit
def _without_device_axis(params: PyTree, model: PyTree) -> Pair:
    """Each device keeps running statistics of its own, and AlgoPerf evaluates their mean."""

    def mean(x: jax.Array) -> jax.Array:
        return x.mean(axis=0) if jnp.issubdtype(x.dtype, jnp.floating) else x[0]

    return jax.tree.map(lambda x: x[0], params), jax.tree.map(mean, model)


@partial(jax.jit, static_argnums=2)
def _once_there(loss: jax.Array, weights: jax.Array, count: int) -> jax.Array:
    """The loop waits for a call by its losses, so they are made to depend on the new weights."""
    return jnp.full(count, loss + 0 * weights.ravel()[:1].sum(dtype=jnp.float32))


def _own_selection(step: int) -> InputError:
    return InputError(
        f"at step {step}, its `data_selection` does more than return `next(input_queue)`. The arm "
        "decides what is read and repeated, so a submission that selects its own data cannot run."
    )


def _same(selected: PyTree, batch: PyTree) -> bool:
    ours, theirs = (dict(jax.tree.leaves_with_path(x)) for x in (batch, selected))
    return ours.keys() == theirs.keys() and all(
        x is theirs[path] or np.array_equal(x, theirs[path]) for path, x in ours.items()
    )


def _is_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_array(leaf: PyTree) -> PyTree:
    if isinstance(leaf, jax.Array):
        return jax.random.key_data(leaf) if _is_key(leaf) else leaf
    return np.asarray(leaf)


@contextmanager
def timing_compilation(spans: list[tuple[float, float]]) -> Iterator[None]:
    """Notes when this thread traces and compiles, which a submission may do at any step."""
    thread = threading.get_ident()

    def record(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/") and threading.get_ident() == thread:
            # A span includes those of the functions that it calls, which ended before it.
            spans[:] = [*(x for x in spans if x[0] < start_time), (start_time, end_time)]

    jax.monitoring.register_event_time_span_listener(record)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_time_span_listener(record)
