"""What can be added to any optimizer, each by setting the hyperparameter of its name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from echo_bench.errors import InputError
from echo_bench.models.pure import Hparams, Pair, PyTree
from echo_bench.training.optimizers import Optimizer


def clipped(optimizer: Optimizer) -> Optimizer:
    """Every gradient that it gets has a global norm of at most `clip`. 0 is no limit."""

    def build(rate: optax.Schedule, hparams: Hparams) -> optax.GradientTransformation:
        inner = optax.with_extra_args_support(optimizer.build(rate, hparams))
        limit = optax.clip_by_global_norm(jnp.where(hparams["clip"] > 0, hparams["clip"], jnp.inf))

        def clip(gradients: PyTree) -> PyTree:
            return limit.update(gradients, optax.EmptyState())[0]

        def update(gradients: PyTree, state: PyTree, params: PyTree = None, **more: PyTree) -> Pair:
            extra = more | {"grad_fn": lambda at: clip(more["grad_fn"](at))}
            return inner.update(clip(gradients), state, params, **extra)

        return optax.GradientTransformationExtraArgs(inner.init, update)

    return replace(optimizer, build=build)


class _Average(NamedTuple):
    """`weight` is the sum of the steps' weights, so the initial parameters count for nothing."""

    inner: PyTree
    params: PyTree
    weight: jax.Array


def averaged(optimizer: Optimizer) -> Optimizer:
    """It evaluates a mean over the steps, in which each counts `ema` times as much as the next."""

    def build(rate: optax.Schedule, hparams: Hparams) -> optax.GradientTransformation:
        inner, decay = optax.with_extra_args_support(optimizer.build(rate, hparams)), hparams["ema"]

        def init(params: PyTree) -> _Average:
            exact = optax.tree.cast(params, jnp.float32)
            return _Average(inner.init(params), exact, jnp.zeros(()))

        def update(gradients: PyTree, state: PyTree, params: PyTree = None, **more: PyTree) -> Pair:
            updates, new = inner.update(gradients, state.inner, params, **more)
            latest = optimizer.evaluated(new, optax.apply_updates(params, updates))
            weight = decay * state.weight + 1
            mean = jax.tree.map(lambda x, y: x + (y - x) / weight, state.params, latest)
            return updates, _Average(new, mean, weight)

        return optax.GradientTransformationExtraArgs(init, update)

    return replace(optimizer, build=build, evaluated=lambda x, y: optax.tree.cast_like(x.params, y))


ADDITIONS = {"clip": clipped, "ema": averaged}


def check_additions(values: Mapping[str, float]) -> None:
    if values.get("clip", 0) < 0:
        raise InputError(f"clip would be {values['clip']:g}. Give a norm above 0, or 0 for none.")
    if not 0 <= values.get("ema", 0) <= 1:
        raise InputError(f"ema would be {values['ema']:g}. It must be from 0 to 1, such as 0.99.")
