"""What a model is trained to do: its inputs, its loss and its metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench.errors import InputError
from echo_bench.models.pure import Hparams

DeviceBatch = Mapping[str, jax.Array]


def only_input(batch: DeviceBatch) -> jax.Array:
    """The entry beside `label`, or `image` where there are several."""
    names = [name for name in batch if name != "label"]
    if len(names) != 1 and "image" not in names:
        raise InputError(
            f"cannot tell which of {names} the model takes. Give a Task with `inputs`."
        )
    return batch[names[0] if len(names) == 1 else "image"]


def weighted_means(values: Mapping[str, np.ndarray], data: Any) -> dict[str, float]:
    """Each sum over the number of examples, or over the sum of `weight` where that is given."""
    count = len(next(iter(values.values())))
    total = values["weight"].sum(dtype=np.float64) if "weight" in values else count
    sums = {name: x.sum(dtype=np.float64) for name, x in values.items() if name != "weight"}
    return {name: float(value / total) for name, value in sums.items()}


@dataclass(frozen=True)
class Task:
    """The loss and the metrics. All functions but `summarize` run inside compiled code.

    Attributes:
        loss: `(outputs, batch, hparams) ->` one loss for each example, or a pair
            `(losses, weights)`. The step minimises sum(losses) / sum(weights) over all devices.
        measure: `(outputs, batch) ->` a dict of arrays with one row for each example.
        summarize: `(rows, data) ->` a dict of metrics. `rows` is what `measure` gave for the whole
            validation set, as NumPy arrays and without padding.
        inputs: `batch ->` what the model is called on.
        hparams: The hyperparameters that `loss` reads, with their defaults.
    """

    loss: Callable[[Any, DeviceBatch, Hparams], Any]
    measure: Callable[[Any, DeviceBatch], Mapping[str, jax.Array]]
    summarize: Callable[[Mapping[str, np.ndarray], Any], Mapping[str, float]] = weighted_means
    inputs: Callable[[DeviceBatch], Any] = only_input
    hparams: Mapping[str, float] = field(default_factory=dict)


def cross_entropy(logits: jax.Array, labels: jax.Array, smoothing: Any = 0.0) -> jax.Array:
    """Cross entropy in float32 against labels with a share `smoothing` spread over all classes."""
    logits = logits.astype(jnp.float32)
    # A mask fuses with the sum; an index would cost a gather, and a scatter in the gradient.
    right = labels[..., None] == jnp.arange(logits.shape[-1])
    targets = (1 - smoothing) * right + smoothing / logits.shape[-1]
    return jax.nn.logsumexp(logits, axis=-1) - jnp.sum(targets * logits, axis=-1)


def _labels(logits: jax.Array, batch: DeviceBatch) -> jax.Array:
    if "label" not in batch:
        raise InputError(
            f"examples have {list(batch)} but no 'label'. Rename it, or give a `task`."
        )
    labels = batch["label"]
    if jnp.ndim(logits) != 2 or labels.size != len(logits):
        raise InputError(
            f"the model gives logits of shape {jnp.shape(logits)} for labels of shape "
            f"{labels.shape}. Give one row of logits and one class index for each example. "
            "If a split is a list of batches, pass `lambda: batches`."
        )
    return labels.reshape(-1)


def _of_known_labels(logits: jax.Array, labels: jax.Array, smoothing: Any = 0.0) -> jax.Array:
    """NaN for a label that is not among the outputs, which has the trainer look for its example."""
    # The number of outputs need not fit the labels' type, as with 256 and uint8.
    known = (labels >= 0) & (labels < jnp.int32(logits.shape[-1])) & (labels % 1 == 0)
    return cross_entropy(logits, labels, smoothing) + jnp.where(known, 0, jnp.nan)


def _classification_loss(logits: jax.Array, batch: DeviceBatch, hparams: Hparams) -> jax.Array:
    return _of_known_labels(logits, _labels(logits, batch), hparams["label_smoothing"])


def _classification_rows(logits: jax.Array, batch: DeviceBatch) -> dict[str, jax.Array]:
    labels = _labels(logits, batch)
    return {
        "accuracy": logits.argmax(axis=-1) == labels,
        "cross_entropy": _of_known_labels(logits, labels),
    }


CLASSIFICATION = Task(_classification_loss, _classification_rows, hparams={"label_smoothing": 0.0})
