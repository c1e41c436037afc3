"""Norms for padded frames. They store their gain minus 1, so weight decay draws it towards 1."""

import jax
import jax.numpy as jnp
from flax import nnx

from echo_bench.errors import InputError
from echo_bench.models.norm import Mode, virtual_batch_means


class LayerNorm(nnx.Module):
    """It can stand for a `BatchNorm`, whose further arguments it has no need of."""

    def __init__(self, width: int) -> None:
        self.scale, self.bias = nnx.Param(jnp.zeros(width)), nnx.Param(jnp.zeros(width))

    def __call__(self, x: jax.Array, *_: object) -> jax.Array:
        normed = jax.nn.standardize(jnp.float32(x), epsilon=1e-6)
        return normed * (1 + self.scale[...]) + self.bias[...]


class BatchNorm(nnx.Module):
    """Normalises each channel over the real frames of a virtual batch."""

    def __init__(self, width: int, virtual_batch_size: int, momentum: float) -> None:
        if virtual_batch_size < 1:
            raise InputError(f"virtual_batch_size is {virtual_batch_size}. Set it to 1 or more.")
        self.virtual_batch_size, self.momentum = virtual_batch_size, momentum
        self.scale, self.bias = nnx.Param(jnp.zeros(width)), nnx.Param(jnp.zeros(width))
        self.mean, self.var = nnx.BatchStat(jnp.zeros(width)), nnx.BatchStat(jnp.ones(width))

    def __call__(self, x: jax.Array, real: jax.Array, mode: Mode) -> jax.Array:
        """`x` is `(batch, frames, width)`, and `real` is `(batch, frames)`."""
        x, mean, var = jnp.float32(x), self.mean[...], self.var[...]
        if mode.train:
            powers = jnp.stack([jnp.ones_like(x), x, jnp.square(x)], axis=1)
            sums = jnp.where(real[:, None, :, None], powers, 0).sum(axis=2)
            sums = virtual_batch_means(sums, self.virtual_batch_size, mode.batch_size)
            mean = sums[:, 1:2] / sums[:, :1]
            var = jnp.maximum(sums[:, 2:] / sums[:, :1] - jnp.square(mean), 0)
            for running, new in ((self.mean, mean), (self.var, var)):
                running[...] = self.momentum * running[...] + (1 - self.momentum) * new.mean((0, 1))
        return (x - mean) * jax.lax.rsqrt(var + 1e-3) * (1 + self.scale[...]) + self.bias[...]
