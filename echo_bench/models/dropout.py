"""Dropout at a traced rate, which `nnx.Dropout` cannot take."""

import jax
import jax.numpy as jnp

from echo_bench.models.pure import Hparams


class Dropout:
    """The dropout of one call of a model. Each use draws anew.

    It reads `dropout_rate`. In evaluation, and in a cell that has no such hyperparameter, it adds
    nothing to the compiled step.
    """

    def __init__(self, train: bool, key: jax.Array | None, hparams: Hparams | None) -> None:
        self._rate = hparams.get("dropout_rate") if train and hparams is not None else None
        self._key = key

    def __call__(self, x: jax.Array) -> jax.Array:
        if self._rate is None or self._key is None:
            return x
        self._key, key = jax.random.split(self._key)
        keep = 1 - self._rate
        # Random bits are a large part of a small model's step, so none are drawn at rate 0.
        kept = jax.lax.cond(
            keep < 1,
            lambda: jax.random.bernoulli(key, keep, x.shape),
            lambda: jnp.ones(x.shape, bool),
        )
        return jnp.where(kept, x / keep, 0).astype(x.dtype)
