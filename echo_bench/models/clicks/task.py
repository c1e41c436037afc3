"""Predict whether a row was clicked: one logit, and a `label` of 0 or 1."""

import jax
import jax.numpy as jnp
import optax

from echo_bench.models.pure import Hparams
from echo_bench.models.task import DeviceBatch, Task


def binary_cross_entropy(
    logits: jax.Array, labels: jax.Array, smoothing: jax.Array | float = 0.0
) -> jax.Array:
    """In float32, with a share `smoothing` of each label spread over its two values."""
    targets = (1 - smoothing) * labels + smoothing / 2
    return optax.sigmoid_binary_cross_entropy(jnp.float32(logits), targets)


def _loss(logits: jax.Array, batch: DeviceBatch, hparams: Hparams) -> jax.Array:
    return binary_cross_entropy(logits[:, 0], batch["label"], hparams["label_smoothing"])


def _measure(logits: jax.Array, batch: DeviceBatch) -> dict[str, jax.Array]:
    return {"cross_entropy": binary_cross_entropy(logits[:, 0], batch["label"])}


CLICKS = Task(
    _loss,
    _measure,
    inputs=("numbers", "categories"),
    hparams={"label_smoothing": 0.0},
    metric="cross_entropy",
)
