"""A model as two pure functions over pytrees, and the adapters for NNX and Linen."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen, nnx

# The name of the mapped axis, for layers that sum across devices.
DEVICE_AXIS = "devices"

Hparams = Mapping[str, jax.Array]
# Arrays in any nesting, such as a model's inputs, outputs or parameters.
PyTree = Any
Pair = tuple[PyTree, PyTree]


@dataclass(frozen=True)
class Model:
    """A model without a framework.

    Attributes:
        init: `(key, inputs) -> (params, state)`. `state` holds what gradients do not update,
            such as running statistics.
        apply: `(params, state, inputs, *, train, key, hparams) -> (outputs, state)`. The
            returned state is dropped in evaluation.
    """

    init: Callable[[jax.Array, PyTree], Pair]
    apply: Callable[..., Pair]


@dataclass(frozen=True)
class Adapted(Model):
    """A Flax module as a `Model`. `module` is `(params, state) ->` it with these weights."""

    module: Callable[[PyTree, PyTree], Any]


class Arguments(tuple[PyTree, ...]):
    """Inputs that are meant to be a module's arguments, whatever its signature is."""


jax.tree_util.register_pytree_node(Arguments, lambda x: (tuple(x), None), lambda _, x: Arguments(x))


def from_nnx(build: Callable[[nnx.Rngs], nnx.Module]) -> Model:
    """Adapts an NNX module. Its random streams are seeded anew from each step's key."""

    def split(module: nnx.Module) -> PyTree:
        return nnx.split(module, nnx.Param, nnx.RngState, ...)

    graph, like_params, streams, like_state = split(nnx.eval_shape(lambda: build(nnx.Rngs(0))))

    def init(key: jax.Array, inputs: PyTree) -> Pair:
        _, params, _, state = split(build(nnx.Rngs(key)))
        return _to_flat(params), _to_flat(state)

    def merged(params: PyTree, state: PyTree, key: jax.Array, train: bool = False) -> PyTree:
        params, state = _from_flat(params, like_params), _from_flat(state, like_state)
        module = nnx.merge(graph, params, _seeded(streams, key), state)
        (module.train if train else module.eval)()
        return module

    def apply(
        params: PyTree,
        state: PyTree,
        inputs: PyTree,
        *,
        train: bool,
        key: jax.Array,
        hparams: Hparams,
    ) -> Pair:
        module = merged(params, state, key, train)
        given, named = _arguments(module.__call__, inputs, train, key, hparams)
        return module(*given, **named), _to_flat(split(module)[-1])

    return Adapted(init, apply, lambda params, state: merged(params, state, jax.random.key(0)))


def from_linen(module: linen.Module) -> Model:
    """Adapts a Linen module. Every collection but `params` is state."""

    def init(key: jax.Array, inputs: PyTree) -> Pair:
        # All trials of a search share their initial weights, whatever their hyperparameters.
        zeros: Hparams = defaultdict(lambda: jnp.zeros(()))
        given, named = _arguments(module.__call__, inputs, False, key, zeros)
        state = dict(module.init(key, *given, **named))
        return state.pop("params"), state

    def apply(
        params: PyTree,
        state: PyTree,
        inputs: PyTree,
        *,
        train: bool,
        key: jax.Array,
        hparams: Hparams,
    ) -> Pair:
        given, named = _arguments(module.__call__, inputs, train, key, hparams)
        variables = {"params": params, **state}
        return module.apply(variables, *given, rngs=key, mutable=list(state), **named)

    def bound(params: PyTree, state: PyTree) -> linen.Module:
        return module.bind({"params": params, **state}, rngs={"params": jax.random.key(0)})

    return Adapted(init, apply, bound)


def _arguments(
    call: Callable[..., object], inputs: PyTree, train: bool, key: jax.Array, hparams: Hparams
) -> Pair:
    """The inputs as the arguments of `call`, and the keyword arguments that it asks for by name."""
    signature = inspect.signature(call)
    modes = {"train": train, "training": train, "deterministic": not train}
    offered = modes | {"key": key, "hparams": hparams}
    named = {name: value for name, value in offered.items() if name in signature.parameters}
    # A plain tuple stays whole for a module that can take it whole.
    if isinstance(inputs, tuple):
        try:
            signature.bind(inputs, **named)
        except TypeError:
            return inputs, named
    return inputs if isinstance(inputs, Arguments) else (inputs,), named


def _to_flat(state: PyTree) -> dict[str, jax.Array]:
    # JAX flattens a plain dict in C++ and an NNX state in Python, on every call of the step.
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def _from_flat(flat: Mapping[str, jax.Array], like: PyTree) -> PyTree:
    return jax.tree.map_with_path(lambda path, _: flat[_name(path)], like)


def name_of(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _name(path: jax.tree_util.KeyPath) -> str:
    return name_of(path).removesuffix("/value")


def _seeded(streams: PyTree, key: jax.Array) -> PyTree:
    leaves, structure = jax.tree.flatten(streams)
    seeded = (
        jax.random.split(jax.random.fold_in(key, index), leaf.shape)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        else jnp.zeros(leaf.shape, leaf.dtype)
        for index, leaf in enumerate(leaves)
    )
    return jax.tree.unflatten(structure, seeded)
