"""A fully connected classifier."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx


class Dense(nnx.Module):
    """One hidden layer over an image whose pixels run from 0 to `white`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        classes: int,
        *,
        width: int,
        white: float = 255,
        dtype: Any = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.white = white
        self.hidden = nnx.Linear(math.prod(shape), width, dtype=dtype, rngs=rngs)
        self.output = nnx.Linear(width, classes, dtype=dtype, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        pixels = images.reshape(len(images), -1) / self.white
        return self.output(nnx.relu(self.hidden(pixels)))
