"""Optimizers: Optax transformations whose hyperparameters are arguments of the compiled step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import optax

from echo_bench.models.pure import Hparams


@dataclass(frozen=True)
class Optimizer:
    """Attributes:
    build: `(learning-rate schedule, hparams) ->` an Optax transformation.
    hparams: The hyperparameters that it reads, `learning_rate` among them, with their defaults.
    """

    build: Callable[[optax.Schedule, Hparams], optax.GradientTransformation]
    hparams: Mapping[str, float]


def _kernels(params: Any) -> Any:
    """Weight decay leaves biases and the scales of norms alone."""
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _momentum(
    rate: optax.Schedule, hparams: Hparams, *, nesterov: bool
) -> optax.GradientTransformation:
    return optax.chain(
        optax.add_decayed_weights(hparams["weight_decay"], _kernels),
        optax.sgd(rate, hparams["momentum"], nesterov),
    )


_MOMENTUM = {"learning_rate": 0.1, "momentum": 0.9, "weight_decay": 0.0}

OPTIMIZERS = {
    "nesterov": Optimizer(partial(_momentum, nesterov=True), _MOMENTUM),
    "heavy_ball": Optimizer(partial(_momentum, nesterov=False), _MOMENTUM),
}
