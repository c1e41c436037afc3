"""The options that turn one model into a family: its activation and its initial scale."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from echo_bench.errors import InputError, unknown

Activation = Callable[[jax.Array], jax.Array]
Initializer = Callable[..., jax.Array]

ACTIVATIONS: dict[str, Activation] = {
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def activation(name: str) -> Activation:
    """The activation function called `name`."""
    if name not in ACTIVATIONS:
        raise unknown("activation", name, ACTIVATIONS)
    return ACTIVATIONS[name]


def scaled(initializer: Initializer, init_scale: float) -> Initializer:
    """An initialiser whose values are `init_scale` times those of `initializer`."""
    if not 0 < init_scale < math.inf:
        raise InputError(f"init_scale is {init_scale}. Set it above 0; 1 is the usual scale.")

    def initialize(*args: Any, **kwargs: Any) -> jax.Array:
        return init_scale * initializer(*args, **kwargs)

    return initialize
