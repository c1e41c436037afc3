"""Language modelling: predict each of an example's `tokens` from those before it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from echo_bench.errors import InputError, unknown
from echo_bench.models.padding import is_real
from echo_bench.models.pure import Arguments, Hparams, PyTree
from echo_bench.models.task import (
    UNSMOOTHED,
    DeviceBatch,
    Inputs,
    Sums,
    Task,
    as_function,
    cross_entropy,
    sums_where,
)
from echo_bench.values import listed, text, whole

PADDING = 0
# Entries that a batch may have. The tasks that name these tokens put them there too.
PADDING_TOKEN, START_TOKEN, DOCUMENT = "padding_token", "start_token", "tokens_document"
_SHIFT = "echo_bench/shift"
_NO_TOKEN = -1


def _later(values: jax.Array) -> jax.Array:
    widths = [(0, 0), (1, 0), *[(0, 0)] * (values.ndim - 2)]
    return jnp.pad(values[:, :-1], widths, constant_values=PADDING)


def _shifted(batch: DeviceBatch, name: str = "tokens") -> jax.Array:
    """An entry one place later. Before a document, `tokens` has the start, and any other 0."""
    if not batch.keys() & {PADDING_TOKEN, START_TOKEN, DOCUMENT}:
        return _later(batch[name])
    # Padding need not be a token that the model has.
    follows = _later(_is_real(batch))
    if DOCUMENT in batch:
        follows &= _later(batch[DOCUMENT]) == batch[DOCUMENT]
    values = _later(batch[name])
    start = jnp.reshape(batch.get(START_TOKEN, PADDING), (-1, 1)) if name == "tokens" else 0
    return jnp.where(follows.reshape(follows.shape + (1,) * (values.ndim - 2)), values, start)


def _is_real(batch: DeviceBatch) -> jax.Array:
    tokens = batch["tokens"]
    if DOCUMENT in batch:
        return batch[DOCUMENT] > 0
    if PADDING_TOKEN not in batch:
        return tokens != PADDING
    real = tokens.astype(jnp.int32) != jnp.reshape(batch[PADDING_TOKEN], (-1, 1))
    if "tokens_length" in batch:
        real &= is_real(batch["tokens_length"], tokens.shape[1])
    return real


def _inputs(batch: DeviceBatch) -> PyTree:
    return _with_documents(_shifted(batch), batch)


def _with_documents(inputs: PyTree, batch: DeviceBatch) -> PyTree:
    """A model that cannot take them fails, where it would otherwise attend across documents."""
    if DOCUMENT not in batch or any(x is batch[DOCUMENT] for x in jax.tree.leaves(inputs)):
        return inputs
    return Arguments((*(inputs if isinstance(inputs, tuple) else [inputs]), batch[DOCUMENT]))


def token_losses(logits: jax.Array, tokens: jax.Array, hparams: Hparams = UNSMOOTHED) -> Sums:
    return _loss(logits, {"tokens": tokens}, hparams)


def _loss(logits: jax.Array, batch: DeviceBatch, hparams: Hparams) -> Sums:
    real = _is_real(batch)
    return sums_where(real, cross_entropy(logits, batch["tokens"], hparams["label_smoothing"]))


def _measure(logits: jax.Array, batch: DeviceBatch) -> DeviceBatch:
    losses, counts = _loss(logits, batch, UNSMOOTHED)
    return {"cross_entropy": losses, "weight": counts}


# Its metric, `cross_entropy`, is in nats per real token and never smoothed.
NEXT_TOKEN = Task(loss=_loss, measure=_measure, inputs=_inputs, hparams=UNSMOOTHED)


def next_token(
    inputs: Inputs = "tokens",
    *,
    padding: int | None = PADDING,
    start: int = PADDING,
    shift: Sequence[str] | None = None,
) -> Task:
    """Cross entropy of each of `tokens`, which the model is given one place later.

    The metric, `cross_entropy`, is in nats for each token that is not padding.

    Args:
        inputs: What the model is called on. In packed text, `tokens_document` follows.
        padding: The token that is left out of the loss, or None if every token counts.
        start: The token that the model sees before a document.
        shift: The entries that come one place later. It is needed if the model gets another
            entry with a value for each token, since that may give the token away.
    """
    chosen = as_function(inputs)

    def shifted(batch: DeviceBatch) -> PyTree:
        return _chosen_later(chosen, batch)

    task = replace(NEXT_TOKEN, inputs=shifted, metric="cross_entropy")
    named: dict[str, Any] = {} if shift is None else {_SHIFT: shift}
    if (padding, start) != (PADDING, PADDING):
        padding = _NO_TOKEN if padding is None else whole(0)("padding", padding)
        named |= {PADDING_TOKEN: padding, START_TOKEN: whole(0)("start", start)}
    if not named:
        return task
    return replace(
        task,
        inputs=lambda batch: shifted({**named, **batch}),
        loss=lambda logits, batch, hparams: _loss(logits, {**named, **batch}, hparams),
        measure=lambda logits, batch: _measure(logits, {**named, **batch}),
    )


def _chosen_later(chosen: Callable[[DeviceBatch], PyTree], batch: Mapping[str, Any]) -> PyTree:
    names = listed(text)("shift", batch.get(_SHIFT, "tokens"))
    for name in set(names) - batch.keys():
        raise unknown("entry", name, batch.keys() - {_SHIFT}, "`shift`")
    found = chosen(
        {**batch, **{name: _shifted(batch, name) for name in dict.fromkeys(["tokens", *names])}}
    )
    given, shape = jax.tree.leaves(found), batch["tokens"].shape
    for name in () if _SHIFT in batch else batch.keys() - {DOCUMENT}:
        if any(x is batch[name] and x.shape[:2] == shape for x in given):
            raise InputError(
                f"{name!r} has a value for each token, which the model would see before the token. "
                "If it may, write next_token(..., shift=['tokens']). To have it come one place "
                f"later too, write shift=['tokens', {name!r}]."
            )
    return _with_documents(found, batch)
