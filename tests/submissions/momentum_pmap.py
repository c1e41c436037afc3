"""Heavy-ball momentum with a linear decay, written as submissions were for pmap."""

import functools

import jax
import jax.numpy as jnp
import optax
from algorithmic_efficiency import spec
from flax import jax_utils


def get_batch_size(workload_name):
    raise ValueError(workload_name)


def init_optimizer_state(
    workload: spec.Workload,
    model_params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> spec.OptimizerState:
    rate = optax.linear_schedule(hyperparameters.learning_rate, 0, workload.step_hint)
    init, update = optax.sgd(rate, 1 - hyperparameters.one_minus_beta1)
    zeros = jax.tree_map(lambda x: jnp.zeros(x.shape_tuple), workload.param_shapes)
    return jax_utils.replicate(init(zeros)), update


@functools.partial(
    jax.pmap, axis_name="batch", static_broadcasted_argnums=(0, 1, 7), donate_argnums=(2, 3, 4)
)
def step(workload, update, statistics, moments, params, batch, rng, smoothing):
    def total(params):
        mode = spec.ForwardPassMode.TRAIN
        logits, new = workload.model_fn(
            params, batch, statistics, mode, rng, update_batch_norm=True
        )
        loss = workload.loss_fn(batch["targets"], logits, batch.get("weights"), smoothing)
        return loss["summed"], (loss["n_valid_examples"], new)

    gradients, (count, statistics) = jax.grad(total, has_aux=True)(params)
    gradients, count = jax.lax.psum((gradients, count), "batch")
    changes, moments = update(jax.tree_map(lambda x: x / count, gradients), moments, params)
    return moments, optax.apply_updates(params, changes), statistics


def update_params(
    workload,
    current_param_container,
    current_params_types,
    model_state,
    hyperparameters,
    batch,
    loss_type,
    optimizer_state,
    eval_results,
    global_step,
    rng,
):
    moments, update = optimizer_state
    keys = jax.random.split(rng, jax.local_device_count())
    smoothing = getattr(hyperparameters, "label_smoothing", 0.0)
    given = model_state, moments, current_param_container, batch, keys, smoothing
    moments, params, statistics = step(workload, update, *given)
    return (moments, update), params, statistics


def data_selection(workload, input_queue, optimizer_state, params, state, hparams, step, rng):
    return next(input_queue)
