"""The same momentum with fixed hyperparameters, written as submissions are for jit."""

import jax
import jax.numpy as jnp
import optax
from algoperf import jax_sharding_utils, spec

RATE, MOMENTUM = 0.05, 0.9


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    assert hyperparameters is None
    init, update = optax.sgd(optax.linear_schedule(RATE, 0, workload.step_hint), MOMENTUM)
    return init(model_params), update


def step(workload, update, statistics, moments, params, batch, rng):
    def mean_loss(params):
        logits, new = workload.model_fn(
            params=params,
            augmented_and_preprocessed_input_batch=batch,
            model_state=statistics,
            mode=spec.ForwardPassMode.TRAIN,
            rng=rng,
            update_batch_norm=True,
            dropout_rate=0.0,
        )
        loss = workload.loss_fn(
            label_batch=batch["targets"], logits_batch=logits, mask_batch=batch["weights"]
        )
        return loss["summed"] / jnp.clip(loss["n_valid_examples"], a_min=1), new

    gradients, statistics = jax.grad(mean_loss, has_aux=True)(params)
    changes, moments = update(gradients, moments, params)
    return moments, optax.apply_updates(params, changes), statistics


def update_params(
    workload,
    current_param_container,
    model_state,
    batch,
    optimizer_state,
    eval_results,
    global_step,
    rng,
    train_state=None,
    **others,
):
    moments, update = optimizer_state
    whole = jax_sharding_utils.get_replicate_sharding()
    shardings = whole, whole, whole, jax_sharding_utils.get_batch_dim_sharding(), whole
    compiled = jax.jit(
        step,
        static_argnums=(0, 1),
        donate_argnums=(2, 3, 4),
        in_shardings=shardings,
        out_shardings=whole,
    )
    given = model_state, moments, current_param_container, batch, rng
    moments, params, statistics = compiled(workload, update, *given)
    return (moments, update), params, statistics


def prepare_for_eval(current_param_container, model_state, optimizer_state, **others):
    return optimizer_state, current_param_container, model_state


def data_selection(workload, input_queue, optimizer_state, params, state, hparams, step, rng):
    return next(input_queue)
