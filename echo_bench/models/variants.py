"""The options that turn one model into a family: activation, normalisation and initial scale."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from echo_bench.errors import InputError, unknown

Activation = Callable[[jax.Array], jax.Array]
Initializer = Callable[..., jax.Array]

ACTIVATIONS: dict[str, Activation] = {
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}
FEATURE_NORMS = {"layer": nnx.LayerNorm, "rms": nnx.RMSNorm, "none": None}


def activation(name: str) -> Activation:
    """The activation function called `name`."""
    if name not in ACTIVATIONS:
        raise unknown("activation", name, ACTIVATIONS)
    return ACTIVATIONS[name]


def feature_norm(name: str, width: int, dtype: Any, rngs: nnx.Rngs) -> Any:
    """The layer called `name` that normalises a last axis of `width` features."""
    if name not in FEATURE_NORMS:
        raise unknown("normalization", name, FEATURE_NORMS)
    kind = FEATURE_NORMS[name]
    return kind(width, dtype=dtype, rngs=rngs) if kind else nnx.identity


def scaled(initializer: Initializer, init_scale: float) -> Initializer:
    """An initialiser whose values are `init_scale` times those of `initializer`."""
    if not 0 < init_scale < math.inf:
        raise InputError(f"init_scale is {init_scale}. Set it above 0; 1 is the usual scale.")

    def initialize(*args: Any, **kwargs: Any) -> jax.Array:
        return init_scale * initializer(*args, **kwargs)

    return initialize
