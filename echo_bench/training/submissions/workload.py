"""A model and its task, in the form of an AlgoPerf workload."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from echo_bench.models.pure import DEVICE_AXIS
from echo_bench.models.task import CLASSIFICATION, MIXED_SHARE, DeviceBatch, as_function
from echo_bench.training.step import Learner, State, in_field
from echo_bench.training.submissions import spec
from echo_bench.training.submissions.parameters import Form

# By the module of a task's loss. Any other is a softmax.
_LOSS_TYPES = {
    "echo_bench.models.clicks.task": "SIGMOID_CROSS_ENTROPY",
    "echo_bench.models.graphs.task": "SIGMOID_CROSS_ENTROPY",
    "echo_bench.models.mri.task": "MEAN_ABSOLUTE_ERROR",
    "echo_bench.models.regression": "MEAN_SQUARED_ERROR",
    "echo_bench.models.speech.task": "CTC_LOSS",
}


class AlgoPerfWorkload(spec.Workload):
    """What one trial's submission calls `workload`. `hparams` are those of the model and the loss.

    A step counts as a second, so that a submission that watches the time trains alike everywhere.
    """

    metrics_logger = None

    def __init__(
        self, learner: Learner, state: State, steps: int, hparams: Mapping[str, float]
    ) -> None:
        self._learner, self._hparams = learner, hparams
        self.step_hint = self.max_allowed_runtime_sec = steps
        self.form = Form(learner.model, state.params, state.model)
        self.param_shapes, self.model_params_types = self.form.shapes, self.form.types
        self.target_metric_name = learner.task.metric
        module = getattr(learner.task.loss, "__module__", "")
        self.loss_type = spec.LossType[_LOSS_TYPES.get(module, "SOFTMAX_CROSS_ENTROPY")]

    def model_fn(
        self,
        params: Any,
        augmented_and_preprocessed_input_batch: Any = None,
        model_state: Any = None,
        mode: Any = spec.ForwardPassMode.TRAIN,
        rng: Any = None,
        update_batch_norm: bool = True,
        use_running_average_bn: bool | None = None,
        dropout_rate: Any = None,
        *,
        batch: Any = None,
    ) -> tuple[Any, Any]:
        inputs = (batch or augmented_and_preprocessed_input_batch)["inputs"]
        params, train = self.form.for_model(params), mode.name == "TRAIN"
        hparams = self._with(inputs, dropout_rate=dropout_rate)
        key = jax.random.key(0) if rng is None else rng
        key = jax.random.wrap_key_data(key) if key.dtype == jnp.uint32 else key

        def apply() -> Any:
            with in_field("model"):
                mode = {"train": train, "key": key, "hparams": hparams}
                return self._learner.model.apply(params, model_state, inputs, **mode)

        outputs, state = _as_one_device(apply)
        return outputs, state if train and update_batch_norm else model_state

    def loss_fn(
        self,
        label_batch: Any,
        logits_batch: Any,
        mask_batch: Any = None,
        label_smoothing: Any = 0.0,
    ) -> dict[str, jax.Array]:
        batch = label_batch if isinstance(label_batch, Mapping) else {"label": label_batch}
        hparams = self._with(batch, label_smoothing=label_smoothing)
        with in_field("task.loss"):
            result = _as_one_device(lambda: self._learner.task.loss(logits_batch, batch, hparams))
        losses, weights = result if isinstance(result, tuple) else (result, jnp.ones_like(result))

        def by_example(values: jax.Array) -> jax.Array:
            if values.shape[:1] != (hparams["batch_size"],):
                return jnp.float32(values)
            sums = values.reshape(len(values), -1).sum(axis=1, dtype=jnp.float32)
            return sums if mask_batch is None else sums * mask_batch

        each, count = by_example(losses), by_example(weights).sum()
        return {"summed": each.sum(), "n_valid_examples": count, "per_example": each}

    def _with(self, batch: Any, **given: Any) -> dict[str, Any]:
        values = {**self._hparams, **{name: x for name, x in given.items() if x is not None}}
        hparams = {name: jnp.float32(x) for name, x in values.items()}
        return hparams | {"batch_size": len(jax.tree.leaves(batch)[0])}


def as_algoperf_batch(learner: Learner, batch: DeviceBatch) -> dict[str, Any]:
    """`targets` is the whole batch, unless the loss needs only the labels."""
    with in_field("task.inputs"):
        inputs = as_function(learner.task.inputs)(batch)
    plain = learner.task.loss is CLASSIFICATION.loss and MIXED_SHARE not in batch
    weights = jnp.ones(len(jax.tree.leaves(batch)[0]))
    return {"inputs": inputs, "targets": batch["label"] if plain else batch, "weights": weights}


def _as_one_device(function: Any) -> Any:
    """A model may sum over our axis of devices, which a submission does not map."""
    results = jax.vmap(function, axis_name=DEVICE_AXIS, axis_size=1)()
    return jax.tree.map(lambda x: x[0], results)
