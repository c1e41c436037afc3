"""A search as one would write it without echo-bench, for benchmarks/tuning.py.

Optuna's QMC sampler, a NumPy generator and a jitted Optax loop that is compiled for each trial. It
has the workload's model, data, space, budget and evaluation interval, and a trial stops when it
reaches the target or its loss is not finite.
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
import optuna
from numpy.lib.stride_tricks import sliding_window_view

from echo_bench import Data
from echo_bench.models.pure import Model
from echo_bench.settings import Settings
from echo_bench.study.looks import equal_looks


def shifted_batches(
    train: dict[str, np.ndarray], size: int, seed: int
) -> Iterator[tuple[Any, Any]]:
    images, random = train["image"], np.random.default_rng(seed)
    padding = [(0, 0), (1, 1), (1, 1)] + [(0, 0)] * (images.ndim - 3)
    while True:
        order = random.permutation(len(images))
        for rows in order[: len(order) // size * size].reshape(-1, size):
            windows = sliding_window_view(np.pad(images[rows], padding), images.shape[1:3], (1, 2))
            down, right = random.integers(3, size=(2, size))
            batch = windows[np.arange(size), down, right].reshape(size, *images.shape[1:])
            yield batch, train["label"][rows]


def search(model: Model, data: Data, settings: Settings, trials: int, seed: int) -> float:
    """The winner's fresh examples."""
    train, validation = data.train.arrays, jax.device_put(data.validation.arrays)
    size, space = settings.batch_size, settings.space
    assert isinstance(space, dict)
    initial, _ = jax.jit(model.init)(jax.random.key(seed), train["image"][:1])

    def logits(params: Any, images: Any) -> jax.Array:
        return model.apply(params, {}, images, train=False, key=None, hparams={})[0]

    @jax.jit
    def accuracy(params: Any, batch: dict[str, jax.Array]) -> jax.Array:
        return (logits(params, batch["image"]).argmax(-1) == batch["label"]).mean()

    def loss(params: Any, images: Any, labels: Any) -> jax.Array:
        outputs = logits(params, images)
        return optax.softmax_cross_entropy_with_integer_labels(outputs, labels).mean()

    def objective(trial: optuna.Trial) -> float:
        rates, momenta = space["learning_rate"], space["momentum"]
        rate = trial.suggest_float("learning_rate", rates["min"], rates["max"], log=True)
        gap = trial.suggest_float("gap", 1 - momenta["max"], 1 - momenta["min"], log=True)
        optimizer = optax.sgd(rate, 1 - gap, nesterov=True)

        @jax.jit
        def step(params: Any, state: Any, images: Any, labels: Any) -> tuple[Any, Any, jax.Array]:
            value, gradients = jax.value_and_grad(loss)(params, images, labels)
            updates, state = optimizer.update(gradients, state)
            return optax.apply_updates(params, updates), state, value

        looks = {fresh // size for fresh in equal_looks(settings.budget, size)}
        params, state = initial, optimizer.init(initial)
        batches = shifted_batches(train, size, seed)
        for count in range(1, settings.budget // size + 1):
            params, state, value = step(params, state, *next(batches))
            if count in looks:
                if not math.isfinite(value):
                    break
                if accuracy(params, validation) >= settings.target:
                    return count * size
        return math.inf

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    study = optuna.create_study(sampler=optuna.samplers.QMCSampler(scramble=True, seed=seed))
    study.optimize(objective, n_trials=trials)
    return study.best_value
