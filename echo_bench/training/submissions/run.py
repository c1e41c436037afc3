"""One trial of a submission: the calls that AlgoPerf's runner makes, in its order."""

import inspect
from collections import namedtuple
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench.errors import InputError
from echo_bench.training.step import State, in_field
from echo_bench.training.submissions.compiling import CompileTimer
from echo_bench.training.submissions.file import Submission
from echo_bench.training.submissions.workload import AlgoPerfWorkload

_NUMBERS = jax.Array | np.ndarray | np.generic | int | float
_FIXED = FunctionType | partial | str


class Run:
    """It stands where a trial's `State` would, and changes in place.

    Attributes:
        state: What the submission gave last. Under pmap, its arrays have a first axis of devices.
        loss: That of the first batch since the last evaluation, once `loss_is_due` is false.
        results: The step and the metrics of each evaluation so far.
        compiling: The time that its steps have spent compiling.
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
        self.compiling = CompileTimer()
        with in_field("optimizer"):
            self._module = submission.fresh_module()
            fields: Any = namedtuple("Hyperparameters", list(hparams))  # type: ignore[misc]
            self._hyperparameters = fields(**hparams) if hparams else None
            optimizer = self._module.init_optimizer_state(
                workload, state.params, state.model, self._hyperparameters, self._key(0)
            )
            self._takes_train_state = (
                "train_state" in inspect.signature(self._module.update_params).parameters
            )
        self.state = state._replace(optimizer=optimizer)
        self._first = self._form()

    def update(self, batch: Any) -> None:
        if not self.complete:
            self.check_selection(batch, self.step)
            clock = MappingProxyType({"accumulated_submission_time": float(self.step)})
            more = {"train_state": clock} if self._takes_train_state else {}
            self._call(self._module.update_params, self._key(1), batch=batch, **more)
        self.step += 1

    def prepare_for_eval(self) -> None:
        """After training is complete, it is called once more."""
        if function := vars(self._module).get("prepare_for_eval"):
            self._call(function, self._key(2))
        if self.complete:
            vars(self._module).pop("prepare_for_eval", None)
        self.loss_is_due = True

    def check_selection(self, batch: Any, step: int) -> None:
        """Refuses a `data_selection` that does anything but pass the next batch on."""
        if not (select := getattr(self._module, "data_selection", None)):
            return
        drawn, state = list[Any](), self.state

        def queue() -> Iterator[Any]:
            while len(drawn) < 2:
                drawn.append(jax.tree.map(lambda x: x, batch))
                yield drawn[-1]
            raise _own_selection(step)

        with in_field("optimizer"):
            given = self.workload, queue(), state.optimizer, state.params, state.model
            selected = select(*given, self._hyperparameters, step, self._key(3))
            if len(drawn) != 1 or not _same(selected, batch):
                raise _own_selection(step)

    @property
    def nbytes(self) -> int:
        return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(self.state))

    def saved(self) -> list[Any] | None:
        """Its numbers, or None unless a new run with these numbers would be this one."""
        leaves = jax.tree.leaves(self._all())
        if self._form() != self._first or not all(isinstance(x, _NUMBERS | _FIXED) for x in leaves):
            return None
        return [_as_array(leaf) for leaf in leaves if isinstance(leaf, _NUMBERS)]

    def restore(self, numbers: list[np.ndarray]) -> None:
        stored = iter(numbers)

        def replaced(leaf: Any) -> Any:
            if not isinstance(leaf, _NUMBERS):
                return leaf
            if not isinstance(leaf, jax.Array):
                return next(stored) if isinstance(leaf, np.ndarray) else type(leaf)(next(stored))
            values: Any = next(stored)
            values = jax.random.wrap_key_data(values) if _is_key(leaf) else values
            return jax.device_put(values, leaf.sharding if leaf.committed else None)

        restored = jax.tree.map(replaced, self._all())
        self.state, self.step, self.complete, self.loss, self.loss_is_due = restored

    def _all(self) -> tuple[Any, ...]:
        return self.state, self.step, self.complete, self.loss, self.loss_is_due

    def _form(self) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(self._all())
        arrays = (_as_array(x) if isinstance(x, _NUMBERS) else x for x in leaves)
        return structure, [(x.shape, x.dtype) if isinstance(x, _NUMBERS) else x for x in arrays]  # type: ignore[union-attr]

    def _call(self, function: Any, rng: jax.Array, **more: Any) -> None:
        state = self.state
        with in_field("optimizer"):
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

    def _key(self, use: int) -> jax.Array:
        """Keys are plain pairs of numbers there."""
        words = np.random.SeedSequence([self.seed, self.step, use]).generate_state(2)
        return jax.device_put(words)


def _own_selection(step: int) -> InputError:
    return InputError(
        f"at step {step}, its `data_selection` does more than return `next(input_queue)`. The arm "
        "decides what is read and repeated, so a submission that selects its own data cannot run."
    )


def _same(selected: Any, batch: Any) -> bool:
    ours, theirs = (dict(jax.tree.leaves_with_path(x)) for x in (batch, selected))
    return ours.keys() == theirs.keys() and all(
        x is theirs[path] or np.array_equal(x, theirs[path]) for path, x in ours.items()
    )


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_array(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        return jax.random.key_data(leaf) if _is_key(leaf) else leaf
    return np.asarray(leaf)
