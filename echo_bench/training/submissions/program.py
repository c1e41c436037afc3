"""A program whose steps a submission takes. It compiles them itself, anew for each trial."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from echo_bench.data.batch import Batch
from echo_bench.models.task import DeviceBatch
from echo_bench.study.records import Curve, metric_column
from echo_bench.training import devices
from echo_bench.training.optimizers import Optimizer
from echo_bench.training.program import Program
from echo_bench.training.step import Learner, State
from echo_bench.training.submissions import sharding
from echo_bench.training.submissions.file import Submission
from echo_bench.training.submissions.run import Run
from echo_bench.training.submissions.stand_ins import with_device_axis
from echo_bench.training.submissions.workload import AlgoPerfWorkload, as_algoperf_batch

# That of a learner which only initialises and measures.
NO_OPTIMIZER = Optimizer(build=lambda rate, hparams: optax.identity(), hparams={"learning_rate": 0})
# A submission's selection of data is tried at so many first steps, and at as many later ones.
_STEPS_TRIED = 32


class SubmissionProgram(Program):
    """`defaults` has the hyperparameters of the model and the loss, which a trial's may replace."""

    is_small = False

    def __init__(
        self,
        learner: Learner,
        sample: Batch,
        augment: Callable[..., Any] | None,
        submission: Submission,
        defaults: Mapping[str, Any],
    ) -> None:
        super().__init__(learner, sample, augment)
        self._submission, self._defaults = submission, defaults
        self.advance = self._advance

        def take(batches: DeviceBatch, index: jax.Array, step_and_seed: jax.Array) -> DeviceBatch:
            key = jax.random.fold_in(jax.random.key(step_and_seed[1]), step_and_seed[0])
            return learner.augmented(key, jax.tree.map(lambda x: x[index], batches))

        def converted(batch: DeviceBatch) -> Any:
            by_device = jax.vmap(partial(as_algoperf_batch, learner))(batch)
            whole = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), by_device)
            return by_device if submission.uses_pmap else whole

        self._take = devices.pmap(take, in_axes=(0, None, None))
        self._converted = jax.jit(converted, out_shardings=sharding.get_batch_dim_sharding())
        self._losses = devices.pmap(learner.losses, in_axes=(0, None), out_axes=None)

    def start(self, seed: int, steps: int, hparams: Sequence[Mapping[str, Any]]) -> list[Any]:
        runs, names = [], self.learner.names
        place = with_device_axis if self._submission.uses_pmap else sharding.replicate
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
        with state.compiling.running():
            state.prepare_for_eval()
        jax.block_until_ready(state.state.params)

    def compiling(self, state: Run) -> float:
        return state.compiling.take()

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

    def saved(self, state: Run) -> list[Any] | None:
        return state.saved()

    def restored(self, like: Run, leaves: list[np.ndarray]) -> Run:
        like.restore(leaves)
        return like

    def _advance(self, batches: DeviceBatch, count: jax.Array, run: Run) -> tuple[Run, jax.Array]:
        """A submission does not report its loss, so one batch's stands for all between looks."""
        with run.compiling.running():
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
def _without_device_axis(params: Any, model: Any) -> tuple[Any, Any]:
    """Each device keeps running statistics of its own, and AlgoPerf evaluates their mean."""

    def mean(x: jax.Array) -> jax.Array:
        return x.mean(axis=0) if jnp.issubdtype(x.dtype, jnp.floating) else x[0]

    return jax.tree.map(lambda x: x[0], params), jax.tree.map(mean, model)


@partial(jax.jit, static_argnums=2)
def _once_there(loss: jax.Array, weights: jax.Array, count: int) -> jax.Array:
    """The loop waits for a call by its losses, so they are made to depend on the new weights."""
    return jnp.full(count, loss + 0 * weights.ravel()[:1].sum(dtype=jnp.float32))
