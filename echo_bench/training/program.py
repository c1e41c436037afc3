"""A learner compiled for the devices."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import jax
import numpy as np

from echo_bench.data.dataset import Batch
from echo_bench.errors import InputError
from echo_bench.models.pure import Pair, PyTree
from echo_bench.models.task import DeviceBatch
from echo_bench.study.records import Curve
from echo_bench.training import devices, freezing
from echo_bench.training.devices import Function
from echo_bench.training.placement import ALL_DEVICES, placement_of
from echo_bench.training.step import Learner, State, derive, in_field

Pretrained = Callable[[Pair], Sequence[jax.Array | None]]
_MOST_SMALL_BYTES = 20_000_000
_OPTIMISED_FROM_BYTES = 500_000_000


class Program:
    """The compiled functions that all trials of one model, optimizer and batch size share.

    Only its methods look into a trial's state, which for a submission is not a `State`.
    `pretrained` takes the shapes of the parameters and the state, and gives for each of their
    leaves an array on the devices, or None where the model's own initial value stays.
    """

    def __init__(
        self,
        learner: Learner,
        sample: Batch,
        augment: Function | None,
        placement: str = ALL_DEVICES,
        pretrained: Pretrained | None = None,
    ) -> None:
        self.learner, self.placement = learner, placement_of(placement)
        self.step = self.placement.map_step(learner.advance)
        if learner.freeze:
            self.step = self.placement.map_frozen_step(learner.advance, lambda: self._frozen)
        self.advance: Function = self.step
        self.measure = self.placement.map_measure(learner.measure)
        self.compile_seconds = 0.0
        self._sample, self._pretrained = sample, pretrained

        def augmented(batch: DeviceBatch) -> DeviceBatch:
            if not augment:
                return batch
            keys = np.zeros((1, len(jax.tree.leaves(batch)[0]), 2), np.uint32)
            stack = augment_stack(augment, jax.tree.map(lambda x: x[None], batch), keys)
            return jax.tree.map(lambda x: x[0], stack)

        def init_model(seed: jax.Array, batch: DeviceBatch) -> tuple[PyTree, PyTree]:
            return learner.init_model(seed, augmented(batch))

        self.is_finite = self.placement.map_measure(
            lambda x, state: learner.is_finite(augmented(x), state)
        )
        # Known before anything is allocated.
        self._init, self._shapes = jax.make_jaxpr(init_model, return_shape=True)(
            np.uint32(0), sample
        )
        self.weight_bytes = _bytes(self._shapes)
        # They run once a trial, so for all but a large model optimising costs more than it saves.
        plain = devices.platform() == "cpu" and self.weight_bytes < _OPTIMISED_FROM_BYTES
        quickly = {"xla_backend_optimization_level": 0} if plain else {}
        compiled = partial(jax.jit, out_shardings=devices.sharding(), compiler_options=quickly)
        self._init_model, self._init_trial = compiled(self._drawn), compiled(learner.init_trial)

    @property
    def is_small(self) -> bool:
        """Whether one trial is too little work for several devices."""
        return not self.learner.microbatch_size and self.weight_bytes <= _MOST_SMALL_BYTES

    def least_bytes(self) -> int:
        """What a trial's state and its gradients, or else frozen weights, take on a device."""
        values = np.ones(len(self.learner.names) + 1, np.float32)
        params, model = self._trained(self._shapes)
        state = jax.eval_shape(self.learner.init_trial, params, model, values, np.uint32(0))
        return _bytes(state) + self.weight_bytes

    def start(self, seed: int, steps: int, hparams: Sequence[Mapping[str, float]]) -> list[PyTree]:
        """New trials, all with the same initial weights."""
        params, model = self._trained(self._initial(derive(seed, "init")))
        step_seed = np.uint32(derive(seed, "step"))
        # A new state is on every device, so each is placed before the next is made.
        states: list[State] = []
        for each in hparams:
            values = np.array([*(each[name] for name in self.learner.names), steps], np.float32)
            new = self._init_trial(params, model, values, step_seed)
            states = self.placement.arrange([*states, new])
        return states

    def check(self, batches: DeviceBatch, state: PyTree) -> None:
        """Refuses what a rehearsed step would not show."""

    def before_evaluation(self, state: PyTree) -> None:
        """The last of a trial's work on the clock."""

    def compiling(self, state: PyTree) -> float:
        """The seconds that a trial has spent compiling since it was last asked."""
        return 0.0

    def tell(self, state: PyTree, curve: Curve) -> None:
        """Lets a trial know its evaluations so far."""

    def plain(self, state: PyTree) -> State:
        """What `measure` and `is_finite` take."""
        if not self.learner.freeze:
            return state
        return state._replace(frozen=self.placement.beside(state, self._frozen))

    def saved(self, state: PyTree) -> list[PyTree] | None:
        """The arrays for a checkpoint, or None if none can be made now."""
        return jax.tree.leaves(state)

    def restored(self, like: PyTree, leaves: list[np.ndarray]) -> PyTree:
        """It uses up `like`, since a device may have no room for both."""
        (blank, structure), where = jax.tree.flatten(like), like.counters.sharding
        for leaf in blank:
            leaf.delete()
        return jax.device_put(jax.tree.unflatten(structure, leaves), where)

    @cached_property
    def _given(self) -> Sequence[jax.Array | None]:
        if self._pretrained:
            return self._pretrained(self._shapes)
        return [None] * len(jax.tree.leaves(self._shapes))

    @cached_property
    def _frozen(self) -> PyTree:
        """Any that are drawn at random are the same at every seed."""
        return freezing.divided(self._initial(0)[0], self.learner.freeze)[1]

    def _trained(self, weights: Pair) -> Pair:
        return freezing.divided(weights[0], self.learner.freeze)[0], weights[1]

    def _initial(self, seed: int) -> Pair:
        given = self._given
        drawn = iter(self._init_model(self._init.consts, np.uint32(seed), self._sample))
        leaves = [next(drawn) if x is None else x for x in given]
        return jax.tree.unflatten(jax.tree.structure(self._shapes), leaves)

    def _drawn(self, constants: list[PyTree], *arguments: PyTree) -> list[jax.Array]:
        """Arrays that the model read itself are arguments too, or XLA would compile them in."""
        leaves = jax.core.eval_jaxpr(self._init.jaxpr, constants, *jax.tree.leaves(arguments))
        return [x for x, given in zip(leaves, self._given, strict=True) if given is None]


def _bytes(shapes: PyTree) -> int:
    return sum(each.size * each.dtype.itemsize for each in jax.tree.leaves(shapes))


def augment_stack(augment: Function, batches: DeviceBatch, keys: PyTree) -> DeviceBatch:
    """Augments each example of a stack of batches with its own key."""

    def one(key_data: jax.Array, example: DeviceBatch) -> DeviceBatch:
        with in_field("augment"):
            augmented = augment(jax.random.wrap_key_data(key_data, impl="threefry2x32"), example)
            if not isinstance(augmented, Mapping):
                raise InputError("it must return the whole example, as a dict.")
        return augmented

    return jax.vmap(jax.vmap(one))(keys, batches)
