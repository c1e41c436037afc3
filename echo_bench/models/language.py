"""Language modelling: predict each of an example's `tokens` from those before it."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from echo_bench.models.pure import Hparams
from echo_bench.models.task import DeviceBatch, Inputs, Task, as_function, cross_entropy

PADDING = 0


def _inputs(batch: DeviceBatch) -> jax.Array:
    """The tokens one place later. Padding is never predicted, so it can also mark the start."""
    return jnp.pad(batch["tokens"][:, :-1], ((0, 0), (1, 0)), constant_values=PADDING)


def _sums(
    logits: jax.Array, batch: DeviceBatch, smoothing: jax.Array | float
) -> tuple[jax.Array, jax.Array]:
    """Each example's cross entropy summed over its real tokens, and their number."""
    real = batch["tokens"] != PADDING
    losses = jnp.where(real, cross_entropy(logits, batch["tokens"], smoothing), 0)
    return losses.sum(axis=1), real.sum(axis=1, dtype=jnp.float32)


def _loss(logits: jax.Array, batch: DeviceBatch, hparams: Hparams) -> tuple[jax.Array, jax.Array]:
    return _sums(logits, batch, hparams["label_smoothing"])


def _measure(logits: jax.Array, batch: DeviceBatch) -> dict[str, jax.Array]:
    losses, counts = _sums(logits, batch, 0.0)
    return {"cross_entropy": losses, "weight": counts}


# Its metric, `cross_entropy`, is in nats per real token and never smoothed.
NEXT_TOKEN = Task(loss=_loss, measure=_measure, inputs=_inputs, hparams={"label_smoothing": 0.0})


def next_token(inputs: Inputs = "tokens") -> Task:
    """Cross entropy of each of `tokens`, which the model is given one place later.

    Token 0 is padding. The metric, `cross_entropy`, is in nats for each other token.
    """
    chosen = as_function(inputs)

    def shifted(batch: DeviceBatch) -> Any:
        return chosen({**batch, "tokens": _inputs(batch)})

    return replace(NEXT_TOKEN, inputs=shifted, metric="cross_entropy")
