"""Learning-rate schedules. Lengths are fractions of the run, so they stretch with echoing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from echo_bench.models.pure import Hparams


@dataclass(frozen=True)
class Schedule:
    """A multiplier of the learning rate, from the share of the run that is done.

    A file of your own assigns one to the name `schedule`. Every schedule starts with a linear
    warm-up over the share `warmup_factor`.

    Attributes:
        decay: `(done, hparams) ->` the multiplier, where `done` runs from 0 to 1.
        defaults: The hyperparameters that it reads, with their defaults.
        name: What a study calls it, if it is given as an object. A file's has the file's name.
    """

    decay: Callable[[jax.Array, Hparams], jax.Array | float]
    defaults: Mapping[str, float] = field(default_factory=dict)
    name: str = "own"

    @property
    def hparams(self) -> dict[str, float]:
        return {"warmup_factor": 0.0, **self.defaults}

    def rate(self, step: jax.Array, steps: jax.Array, hparams: Hparams) -> jax.Array:
        """The learning rate of the update that follows `step` earlier ones, of `steps` in all."""
        warmup = jnp.minimum((step + 1) / jnp.maximum(hparams["warmup_factor"] * steps, 1), 1)
        return hparams["learning_rate"] * warmup * self.decay(step / steps, hparams)


def _share(done: jax.Array, start: jax.Array, stop: jax.Array | float) -> jax.Array:
    return jnp.clip((done - start) / jnp.maximum(stop - start, 1e-9), 0, 1)


def _linear(done: jax.Array, hparams: Hparams) -> jax.Array:
    share = _share(done, hparams["warmup_factor"], hparams["decay_steps_factor"])
    return 1 - share + share * hparams["end_factor"]


def _cosine(done: jax.Array, hparams: Hparams) -> jax.Array:
    share = _share(done, hparams["warmup_factor"], hparams["decay_steps_factor"])
    return (1 + jnp.cos(jnp.pi * share)) / 2


def _two_drops(done: jax.Array, hparams: Hparams) -> jax.Array:
    first = jnp.where(done >= hparams["first_drop_factor"], 0.1, 1)
    return first * jnp.where(done >= hparams["second_drop_factor"], 0.1, 1)


def _cooldown(done: jax.Array, hparams: Hparams) -> jax.Array:
    end = hparams["decay_steps_factor"]
    return 1 - _share(done, end * (1 - hparams["cooldown_factor"]), end)


SCHEDULES = {
    "constant": Schedule(lambda done, hparams: 1.0, {}),
    "linear": Schedule(_linear, {"decay_steps_factor": 1.0, "end_factor": 0.01}),
    "cosine": Schedule(_cosine, {"warmup_factor": 0.05, "decay_steps_factor": 1.0}),
    "warmup": Schedule(
        _two_drops, {"warmup_factor": 0.05, "first_drop_factor": 0.65, "second_drop_factor": 0.85}
    ),
    "wsd": Schedule(
        _cooldown, {"warmup_factor": 0.05, "cooldown_factor": 0.2, "decay_steps_factor": 1.0}
    ),
}
