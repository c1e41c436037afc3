"""A model as two pure functions over pytrees, and the adapters for NNX and Linen."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen, nnx

# The name of the mapped axis, for layers that sum across devices.
DEVICE_AXIS = "devices"

Hparams = Mapping[str, jax.Array]


@dataclass(frozen=True)
class Model:
    """A model without a framework.

    Attributes:
        init: `(key, inputs) -> (params, state)`. `state` holds what gradients do not update,
            such as running statistics.
        apply: `(params, state, inputs, *, train, key, hparams) -> (outputs, state)`. The
            returned state is dropped in evaluation.
    """

    init: Callable[[jax.Array, Any], tuple[Any, Any]]
    apply: Callable[..., tuple[Any, Any]]


@dataclass(frozen=True)
class Adapted(Model):
    """A Flax module as a `Model`. `module` is `(params, state) ->` it with these weights."""

    module: Callable[[Any, Any], Any]


class Arguments(tuple[Any, ...]):
    """Inputs that are meant to be a module's arguments, whatever its signature is."""


jax.tree_util.register_pytree_node(Arguments, lambda x: (tuple(x), None), lambda _, x: Arguments(x))


def from_nnx(build: Callable[[nnx.Rngs], nnx.Module]) -> Model:
    """Adapts an NNX module. Its random streams are seeded anew from each step's key."""

    def split(module: nnx.Module) -> Any:
        return nnx.split(module, nnx.Param, nnx.RngState, ...)

    abstract = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
    graph, abstract_params, abstract_streams, abstract_state = split(abstract)

    def init(key: jax.Array, inputs: Any) -> tuple[Any, Any]:
        _, params, _, state = split(build(nnx.Rngs(key)))
        return _to_flat(params), _to_flat(state)

    def merged(params: Any, state: Any, key: jax.Array, train: bool) -> Any:
        module = nnx.merge(
            graph,
            _from_flat(params, abstract_params),
            _seeded(abstract_streams, key),
            _from_flat(state, abstract_state),
        )
        (module.train if train else module.eval)()
        return module

    def apply(
        params: Any, state: Any, inputs: Any, *, train: bool, key: jax.Array, hparams: Hparams
    ) -> tuple[Any, Any]:
        module = merged(params, state, key, train)
        wanted = _wanted(module, train, key, hparams)
        outputs = module(*_arguments(module, inputs, wanted), **wanted)
        return outputs, _to_flat(split(module)[-1])

    return Adapted(
        init, apply, lambda params, state: merged(params, state, jax.random.key(0), False)
    )


def from_linen(module: linen.Module) -> Model:
    """Adapts a Linen module. Every collection but `params` is state."""

    def init(key: jax.Array, inputs: Any) -> tuple[Any, Any]:
        wanted = _wanted(module, False, key, _Zeros())
        state = dict(module.init(key, *_arguments(module, inputs, wanted), **wanted))
        return state.pop("params"), state

    def apply(
        params: Any, state: Any, inputs: Any, *, train: bool, key: jax.Array, hparams: Hparams
    ) -> tuple[Any, Any]:
        wanted = _wanted(module, train, key, hparams)
        variables, arguments = {"params": params, **state}, _arguments(module, inputs, wanted)
        return module.apply(variables, *arguments, rngs=key, mutable=list(state), **wanted)

    def bound(params: Any, state: Any) -> linen.Module:
        return module.bind({"params": params, **state}, rngs={"params": jax.random.key(0)})

    return Adapted(init, apply, bound)


class _Zeros(dict[str, jax.Array]):
    """Hyperparameters for Linen's initialisation, which all trials of a search share."""

    def __missing__(self, name: str) -> jax.Array:
        return jnp.zeros(())


def _wanted(module: Any, train: bool, key: jax.Array, hparams: Hparams) -> dict[str, Any]:
    """The keyword arguments that the module's `__call__` asks for by name."""
    offered = {
        "train": train,
        "training": train,
        "deterministic": not train,
        "key": key,
        "hparams": hparams,
    }
    names = inspect.signature(module.__call__).parameters
    return {name: value for name, value in offered.items() if name in names}


def _arguments(module: Any, inputs: Any, wanted: Mapping[str, Any]) -> tuple[Any, ...]:
    """A plain tuple stays whole for a module that can take it whole."""
    if isinstance(inputs, tuple):
        try:
            inspect.signature(module.__call__).bind(inputs, **wanted)
        except TypeError:
            return inputs
    return inputs if isinstance(inputs, Arguments) else (inputs,)


def _to_flat(state: Any) -> dict[str, jax.Array]:
    # JAX flattens a plain dict in C++ and an NNX state in Python, on every call of the step.
    leaves = jax.tree.leaves_with_path(state)
    return {_name(path): leaf for path, leaf in leaves}


def _from_flat(flat: Mapping[str, jax.Array], like: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: flat[_name(path)], like)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/").removesuffix("/value")


def _seeded(streams: Any, key: jax.Array) -> Any:
    leaves, structure = jax.tree.flatten(streams)
    seeded = (
        jax.random.split(jax.random.fold_in(key, index), leaf.shape)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        else jnp.zeros(leaf.shape, leaf.dtype)
        for index, leaf in enumerate(leaves)
    )
    return jax.tree.unflatten(structure, seeded)
