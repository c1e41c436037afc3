"""Searches as one would write them without echo-bench, for benchmarks/tuning.py.

Optuna's QMC sampler, a NumPy generator and a jitted Optax loop. They have the workload's model,
data, space, budget and evaluations, and a trial stops when it reaches the target or its loss is
not finite.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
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

Point = tuple[float, float]


@dataclass(frozen=True)
class Peer:
    """With `stops_losers`, a trial also ends once it has read as much as the best one needed."""

    pruner: Callable[[], optuna.pruners.BasePruner] = optuna.pruners.NopPruner
    compiles_once: bool = True
    stops_losers: bool = False


PEERS = {
    "hand_made": Peer(compiles_once=False),
    "median": Peer(optuna.pruners.MedianPruner),
    "hyperband": Peer(optuna.pruners.HyperbandPruner),
    "median_stopping_losers": Peer(optuna.pruners.MedianPruner, stops_losers=True),
}


class Loop:
    """Trains with Nesterov momentum. A point is a learning rate and a momentum."""

    def __init__(self, model: Model, data: Data, settings: Settings) -> None:
        self.settings, self._model, self._train = settings, model, data.train.arrays
        self._validation = jax.device_put(data.validation.arrays)
        self._init, self._accuracy = jax.jit(model.init), jax.jit(self._accuracy_on)
        self._step = jax.jit(self._update, donate_argnums=1)

    def curve(self, point: Point, seed: int, once: bool = True) -> Iterator[tuple[int, float]]:
        """The fresh examples and the accuracy at each evaluation."""
        size, budget = self.settings.batch_size, self.settings.budget
        step: Any = partial(self._step, jax.device_put(point))
        if not once:
            step = jax.jit(partial(self._update, point), donate_argnums=0)
        looks = {fresh // size for fresh in equal_looks(budget, size)}
        params, _ = self._init(jax.random.key(seed), self._train["image"][:1])
        state = params, optax.sgd(*point).init(params)
        batches = _shifted_batches(self._train, size, seed)
        for count in range(1, budget // size + 1):
            state, loss = step(state, *next(batches))
            if count in looks:
                if not math.isfinite(loss):
                    return
                yield count * size, float(self._accuracy(state[0], self._validation))

    def meets(self, accuracy: float) -> bool:
        return self.settings.target is not None and accuracy >= self.settings.target

    def to_target(self, point: Point, seed: int) -> int:
        """The fresh examples that a run needs. One that misses the target counts as the budget."""
        hits = (fresh for fresh, x in self.curve(point, seed) if self.meets(x))
        return next(hits, self.settings.budget)

    def _logits(self, params: Any, images: Any) -> jax.Array:
        return self._model.apply(params, {}, images, train=False, key=None, hparams={})[0]

    def _accuracy_on(self, params: Any, batch: dict[str, jax.Array]) -> jax.Array:
        return (self._logits(params, batch["image"]).argmax(-1) == batch["label"]).mean()

    def _update(self, point: Any, state: Any, images: Any, labels: Any) -> tuple[Any, jax.Array]:
        def loss(params: Any) -> jax.Array:
            logits = self._logits(params, images)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        value, gradients = jax.value_and_grad(loss)(state[0])
        updates, momenta = optax.sgd(*point, nesterov=True).update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), momenta), value


def search(peer: Peer, loop: Loop, trials: int, seed: int) -> Point | None:
    """The point that met the target with the fewest fresh examples, if any did."""
    space, hits = loop.settings.space, dict[Point, int]()
    assert isinstance(space, dict)

    def objective(trial: optuna.Trial) -> float:
        rates, momenta = space["learning_rate"], space["momentum"]
        rate = trial.suggest_float("learning_rate", rates["min"], rates["max"], log=True)
        gap = trial.suggest_float("gap", 1 - momenta["max"], 1 - momenta["min"], log=True)
        point, error = (rate, 1 - gap), 1.0
        for look, (fresh, accuracy) in enumerate(loop.curve(point, seed, peer.compiles_once)):
            if loop.meets(accuracy):
                hits[point] = fresh
                return 1 - accuracy
            trial.report(error := 1 - accuracy, look)
            if trial.should_prune():
                raise optuna.TrialPruned
            if peer.stops_losers and fresh >= min(hits.values(), default=math.inf):
                break
        return error

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    sampler = optuna.samplers.QMCSampler(scramble=True, seed=seed)
    # Hyperband assigns trials to brackets by the study's name.
    study = optuna.create_study(study_name=str(seed), sampler=sampler, pruner=peer.pruner())
    study.optimize(objective, n_trials=trials)
    return min(hits, key=hits.__getitem__, default=None)


def _shifted_batches(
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
