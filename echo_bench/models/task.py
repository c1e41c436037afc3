"""What a model is trained to do: its inputs, its loss and its metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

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
    exact = optax.softmax_cross_entropy_with_integer_labels(logits, labels.astype(jnp.int32))
    uniform = jax.nn.logsumexp(logits, axis=-1) - logits.mean(axis=-1)
    return (1 - smoothing) * exact + smoothing * uniform


CLASSIFICATION = Task(
    loss=lambda logits, batch, hparams: cross_entropy(
        logits, batch["label"], hparams["label_smoothing"]
    ),
    measure=lambda logits, batch: {
        "accuracy": logits.argmax(axis=-1) == batch["label"],
        "cross_entropy": cross_entropy(logits, batch["label"]),
    },
    hparams={"label_smoothing": 0.0},
)
