"""Searches as one would write them without echo-bench, for benchmarks/tuning.py.

Optuna's QMC sampler, a NumPy generator and a jitted Optax loop. They have the workload's model,
loss, augmentation, optimizer, data, space, budget and evaluations. A trial stops when it reaches
the target or its loss is not finite.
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

from echo_bench.config.cells import expand
from echo_bench.config.request import Request
from echo_bench.data.dataset import Batch
from echo_bench.models.task import DeviceBatch, as_function
from echo_bench.study.looks import equal_looks
from echo_bench.study.records import Point
from echo_bench.training.optimizers import OPTIMIZERS
from echo_bench.training.schedules import SCHEDULES

# Their augmentation is quicker in NumPy, beside the step, than inside it.
_SHIFTED = ("digits", "fashion_mnist")


@dataclass(frozen=True)
class Peer:
    """With `stops_losers`, a trial also ends once it has read as much as the best one needed."""

    pruner: Callable[[], optuna.pruners.BasePruner] = optuna.pruners.NopPruner
    compiles_once: bool = True
    stops_losers: bool = False
    jobs: int = 1


PEERS = {
    "hand_made": Peer(compiles_once=False),
    "median": Peer(optuna.pruners.MedianPruner),
    "hyperband": Peer(optuna.pruners.HyperbandPruner),
    "median_stopping_losers": Peer(optuna.pruners.MedianPruner, stops_losers=True),
    "median_stopping_losers_two_jobs": Peer(optuna.pruners.MedianPruner, stops_losers=True, jobs=2),
}


class Loop:
    """Trains a built-in workload whose metric is a mean. Its data is in memory."""

    def __init__(self, request: Request) -> None:
        workload, self._shifts = request.workload, request.name in _SHIFTED
        self.settings = x = expand(workload, request.config)[0].settings
        data = workload.load_data(request.config.execution.data, x.named)
        self._model, self._task = workload.build_model(data, x.named, "float32"), workload.task
        self._inputs = as_function(self._task.inputs)
        self._augment = None if self._shifts or not workload.augment else workload.augment
        self._optimizer, self._schedule = OPTIMIZERS[x.optimizer], SCHEDULES[x.schedule]
        layers = self._task.hparams, self._optimizer.hparams, self._schedule.hparams
        defaults = [each for layer in (*layers, workload.hparams) for each in layer.items()]
        self._defaults: Any = {name: value for name, value in defaults if value is not None}
        self._train = data.train.take(np.arange(data.train.size))
        self._validation = jax.device_put(list(data.validation.one_pass(x.eval_batch_size)))
        self._init, self._sums = jax.jit(self._initial), jax.jit(self._sums_on)
        self._step = jax.jit(self._update, donate_argnums=1)

    def curve(self, point: Point, seed: int, once: bool = True) -> Iterator[tuple[int, float]]:
        """The fresh examples and the metric at each evaluation."""
        size, budget = self.settings.batch_size, self.settings.budget
        step: Any = partial(self._step, jax.device_put(point))
        if not once:
            step = jax.jit(partial(self._update, point), donate_argnums=0)
        looks = {fresh // size for fresh in equal_looks(budget, size)}
        state = self._init(seed, self._validation[0])
        for count, batch in zip(range(1, budget // size + 1), self._batches(seed), strict=False):
            state, loss = step(state, batch)
            if count in looks:
                if not math.isfinite(loss):
                    return
                sums = [self._sums(*state[:2], each) for each in self._validation]
                total, weight = np.sum(jax.device_get(sums), axis=0)
                yield count * size, float(total / weight)

    def cost(self, value: float) -> float:
        return -value if self.settings.goal == "max" else value

    def meets(self, value: float) -> bool:
        target = self.settings.target
        return target is not None and self.cost(value) <= self.cost(target)

    def to_target(self, point: Point, seed: int) -> int:
        """The fresh examples that a run needs. One that misses the target counts as the budget."""
        hits = (fresh for fresh, x in self.curve(point, seed) if self.meets(x))
        return next(hits, self.settings.budget)

    def _batches(self, seed: int) -> Iterator[Batch]:
        random, size = np.random.default_rng(seed), self.settings.batch_size
        while True:
            order = random.permutation(len(next(iter(self._train.values()))))
            for rows in order[: len(order) // size * size].reshape(-1, size):
                batch = {name: x[rows] for name, x in self._train.items()}
                yield batch | {"image": _shifted(batch["image"], random)} if self._shifts else batch

    def _transformation(self, point: Point) -> optax.GradientTransformation:
        hparams = self._defaults | point
        steps: Any = self.settings.budget // self.settings.batch_size
        return self._optimizer.build(lambda x: self._schedule.rate(x, steps, hparams), hparams)

    def _initial(self, seed: int, batch: DeviceBatch) -> Any:
        params, statistics = self._model.init(key := jax.random.key(seed), self._inputs(batch))
        return params, statistics, self._transformation({}).init(params), key

    def _apply(self, params: Any, statistics: Any, batch: DeviceBatch, train: bool) -> Any:
        mode = {"train": train, "key": jax.random.key(0), "hparams": self._defaults}
        return self._model.apply(params, statistics, self._inputs(batch), **mode)

    def _sums_on(self, params: Any, statistics: Any, batch: DeviceBatch) -> Any:
        rows = self._task.measure(self._apply(params, statistics, batch, False)[0], batch)
        values = rows[self.settings.metric]
        return values.sum(), rows["weight"].sum() if "weight" in rows else len(values)

    def _update(self, point: Point, state: Any, batch: DeviceBatch) -> tuple[Any, jax.Array]:
        params, statistics, moments, key = state
        if self._augment:
            keys = jax.random.split(key, self.settings.batch_size + 1)
            key, batch = keys[0], jax.vmap(self._augment)(keys[1:], batch)

        def loss(params: Any) -> Any:
            outputs, new = self._apply(params, statistics, batch, True)
            found: Any = self._task.loss(outputs, batch, self._defaults)
            return found[0].sum() / found[1].sum() if type(found) is tuple else found.mean(), new

        (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        updates, moments = self._transformation(point).update(gradients, moments, params)
        return (optax.apply_updates(params, updates), statistics, moments, key), value


def search(peer: Peer, loop: Loop, trials: int, seed: int) -> Point | None:
    """The point that met the target with the fewest fresh examples, if any did."""
    space, hits = loop.settings.space, dict[int, Point]()
    assert isinstance(space, dict)

    def objective(trial: optuna.Trial) -> float:
        point, cost = {name: _suggested(trial, name, x) for name, x in space.items()}, math.inf
        for look, (fresh, value) in enumerate(loop.curve(point, seed, peer.compiles_once)):
            cost = loop.cost(value)
            if loop.meets(value):
                hits.setdefault(fresh, point)
                break
            trial.report(cost, look)
            if trial.should_prune():
                raise optuna.TrialPruned
            if peer.stops_losers and fresh >= min(hits, default=math.inf):
                break
        return cost

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    sampler = optuna.samplers.QMCSampler(scramble=True, seed=seed)
    # Hyperband assigns trials to brackets by the study's name.
    study = optuna.create_study(study_name=str(seed), sampler=sampler, pruner=peer.pruner())
    study.optimize(objective, n_trials=trials, n_jobs=peer.jobs)
    return hits[min(hits)] if hits else None


def _suggested(trial: optuna.Trial, name: str, spec: dict[str, Any]) -> float:
    if spec["scaling"] == "one_minus_log":
        return 1 - trial.suggest_float(name, 1 - spec["max"], 1 - spec["min"], log=True)
    return trial.suggest_float(name, spec["min"], spec["max"], log=spec["scaling"] == "log")


def _shifted(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    padding = [(0, 0), (1, 1), (1, 1)] + [(0, 0)] * (images.ndim - 3)
    windows = sliding_window_view(np.pad(images, padding), images.shape[1:3], (1, 2))
    down, right = random.integers(3, size=(2, len(images)))
    return windows[np.arange(len(images)), down, right].reshape(images.shape)
