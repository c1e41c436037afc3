"""A fully connected classifier."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from echo_bench.errors import InputError
from echo_bench.models import variants
from echo_bench.models.dropout import Dropout
from echo_bench.models.pure import Hparams


@dataclass(frozen=True)
class Hidden:
    """The hidden layer: normalisation, activation and dropout follow its units, in this order."""

    width: int
    activation: str = "relu"
    normalization: str = "none"
    init_scale: float = 1.0


class Dense(nnx.Module):
    """One hidden layer over an image whose pixels run from 0 to `white`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        classes: int,
        layer: Hidden,
        *,
        white: float = 255,
        dtype: Any = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        if (width := layer.width) < 1:
            raise InputError(f"width is {width}. Give the hidden layer at least 1 unit.")
        self.white = white
        self.activation = variants.activation(layer.activation)
        init = variants.scaled(nnx.initializers.lecun_normal(), layer.init_scale)
        self.hidden = nnx.Linear(math.prod(shape), width, kernel_init=init, dtype=dtype, rngs=rngs)
        self.output = nnx.Linear(width, classes, kernel_init=init, dtype=dtype, rngs=rngs)
        self.norm = variants.feature_norm(layer.normalization, width, dtype, rngs)

    def __call__(
        self,
        images: jax.Array,
        *,
        train: bool = False,
        key: jax.Array | None = None,
        hparams: Hparams | None = None,
    ) -> jax.Array:
        pixels = images.reshape(len(images), -1) / self.white
        hidden = self.activation(self.norm(self.hidden(pixels)))
        return self.output(Dropout(train, key, hparams)(hidden))
