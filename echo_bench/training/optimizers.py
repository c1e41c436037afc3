"""Optimizers: Optax transformations whose hyperparameters are arguments of the compiled step."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import jax
import optax
from optax import GradientTransformation as Transformation

from echo_bench.errors import InputError
from echo_bench.models.pure import Hparams, PyTree, name_of
from echo_bench.training.schedules import Schedule

# Muon is for a layer's linear map. Tables that are looked up get Adam, as do biases and scales.
_NO_LINEAR_MAP = re.compile(r"(?i)(embed\w*|tokens|positions|bias|scale|w[tp]e/weight)$")
_INTO_HEADS = re.compile(r"\b(query|key|value)/kernel$")


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """A training algorithm. A file of your own assigns one to the name `optimizer`.

    Attributes:
        build: `(learning-rate schedule, hparams) ->` an Optax transformation. If its `update`
            takes extra arguments, it is given the batch's loss as `value`, and as `grad_fn` a
            function from other parameters to the batch's gradient there.
        hparams: The hyperparameters that it reads, `learning_rate` among them, with their defaults.
        space: Its default search space, in any form that a workload's may have.
        schedule: Its default learning-rate schedule, in any form that a workload's may have.
        evaluated: `(optimizer state, params) ->` the parameters to evaluate.
        name: What a study calls it, if it is given as an object. A file's has the file's name.
    """

    build: Callable[[optax.Schedule, Hparams], Transformation]
    hparams: Mapping[str, float]
    space: object = field(default_factory=dict)
    schedule: str | Schedule = "cosine"
    evaluated: Callable[[PyTree, PyTree], PyTree] = lambda state, params: params
    name: str = "own"

    def __post_init__(self) -> None:
        if not isinstance(self.hparams, Mapping) or "learning_rate" not in self.hparams:
            raise InputError("an optimizer's `hparams` must give a default `learning_rate`.")


def _decay(hparams: Hparams) -> Transformation:
    """Weight decay leaves biases and the scales of norms alone."""
    kernels = partial(jax.tree.map, lambda x: x.ndim > 1)
    return optax.add_decayed_weights(hparams["weight_decay"], kernels)


def _momentum(rate: optax.Schedule, hparams: Hparams, *, nesterov: bool) -> Transformation:
    return optax.chain(_decay(hparams), optax.sgd(rate, hparams["momentum"], nesterov))


def _moments(hparams: Hparams, *, nesterov: bool = False) -> Transformation:
    beta1, beta2 = hparams["beta1"], hparams["beta2"]
    return optax.scale_by_adam(beta1, beta2, hparams["epsilon"], nesterov=nesterov)


def _adamw(rate: optax.Schedule, hparams: Hparams, *, nesterov: bool = False) -> Transformation:
    moments = _moments(hparams, nesterov=nesterov)
    return optax.chain(moments, _decay(hparams), optax.scale_by_learning_rate(rate))


def _lamb(rate: optax.Schedule, hparams: Hparams) -> Transformation:
    trust, scaling = optax.scale_by_trust_ratio(), optax.scale_by_learning_rate(rate)
    return optax.chain(_moments(hparams), _decay(hparams), trust, scaling)


def _adafactor(rate: optax.Schedule, hparams: Hparams) -> Transformation:
    """`optax.adafactor` does not scale its weight decay by the rate, as the spaces assume."""
    return optax.chain(
        optax.scale_by_factored_rms(),
        optax.clip_by_block_rms(1.0),
        optax.ema(hparams["beta1"], debias=False),
        _decay(hparams),
        optax.scale_by_learning_rate(rate),
    )


def _muon(rate: optax.Schedule, hparams: Hparams) -> Transformation:
    def axes(path: jax.tree_util.KeyPath, x: jax.Array) -> object:
        if x.ndim < 2 or _NO_LINEAR_MAP.search(name_of(path)):
            return None
        # Flax's attention gives its outputs two axes, for the heads and their features.
        inputs = 1 if _INTO_HEADS.search(name_of(path)) else x.ndim - 1
        return optax.contrib.MuonDimensionNumbers(
            *map(tuple, (range(inputs), range(inputs, x.ndim)))
        )

    # At a rate of -1 it gives the direction alone. At the size of Adam's, both share one rate.
    direction = optax.contrib.muon(
        -1.0,
        beta=hparams["beta1"],
        eps=hparams["epsilon"],
        adam_b1=hparams["beta1"],
        adam_b2=hparams["beta2"],
        muon_weight_dimension_numbers=partial(jax.tree.map_with_path, axes),
        consistent_rms=0.2,
    )
    return optax.chain(direction, _decay(hparams), optax.scale_by_learning_rate(rate))


def _sam(rate: optax.Schedule, hparams: Hparams) -> Transformation:
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(hparams["rho"]))
    sam = optax.contrib.sam(_adamw(rate, hparams), ascent, opaque_mode=True)

    # Optax's SAM refuses the extra arguments that it has no use for.
    def update(gradients: PyTree, state: PyTree, params: PyTree = None, **extra: PyTree) -> PyTree:
        return sam.update(gradients, state, params, grad_fn=lambda at, _: extra["grad_fn"](at))

    return optax.GradientTransformationExtraArgs(sam.init, update)


def _schedule_free(rate: optax.Schedule, hparams: Hparams) -> Transformation:
    beta2, epsilon = hparams["beta2"], hparams["epsilon"]
    scaling = optax.scale_by_rms(beta2, epsilon, eps_in_sqrt=False, bias_correction=True)
    base = optax.chain(scaling, _decay(hparams), optax.scale_by_learning_rate(rate))
    return optax.contrib.schedule_free(base, rate, hparams["beta1"])


_MOMENTUM = {"learning_rate": 0.1, "momentum": 0.9, "weight_decay": 0.0}
_FIRST_MOMENT = {"learning_rate": 3e-3, "beta1": 0.9, "weight_decay": 0.01}
_ADAM = {**_FIRST_MOMENT, "beta2": 0.999, "epsilon": 1e-8}
_momentum_method = partial(Optimizer, hparams=_MOMENTUM, space="momentum", schedule="constant")

OPTIMIZERS = {
    "nesterov": _momentum_method(build=partial(_momentum, nesterov=True)),
    "heavy_ball": _momentum_method(build=partial(_momentum, nesterov=False)),
    "adamw": Optimizer(build=_adamw, hparams=_ADAM, space="adam"),
    "nadamw": Optimizer(build=partial(_adamw, nesterov=True), hparams=_ADAM, space="adam"),
    "lamb": Optimizer(build=_lamb, hparams=_ADAM, space="lamb"),
    "adafactor": Optimizer(build=_adafactor, hparams=_FIRST_MOMENT, space="adam"),
    "muon": Optimizer(build=_muon, hparams=_ADAM | {"beta1": 0.95}, space="muon", schedule="wsd"),
    "sam": Optimizer(build=_sam, hparams={**_ADAM, "rho": 0.02}, space="sam"),
    "schedule_free_adamw": Optimizer(
        build=_schedule_free,
        hparams={**_ADAM, "warmup_factor": 0.02},
        space="schedule_free",
        schedule="constant",
        evaluated=optax.contrib.schedule_free_eval_params,
    ),
}
