"""A model's parameters in the form that AlgoPerf gives them, and back."""

from collections.abc import Container, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.traverse_util import unflatten_dict

from echo_bench.errors import InputError
from echo_bench.models.attention import Attention
from echo_bench.models.pure import Adapted, Model
from echo_bench.training.submissions import spec
from echo_bench.training.weights import by_name, name_of

Shape = tuple[int, ...]

_EMBEDDINGS = ("tokens", "positions")
_PROJECTIONS = {
    "query": "Q",
    "key": "K",
    "value": "V",
    "out": "OUT",
    "query_key_value": "QKV",
    "attention_output": "OUT",
}


class Form:
    """A dict for each layer, as in Linen, since submissions tell a bias from a kernel by its key.

    Attributes:
        shapes: AlgoPerf's `param_shapes`.
        types: Its `model_params_types`.
    """

    def __init__(self, model: Model, params: Any, state: Any) -> None:
        self._own = jax.tree.map(lambda x: spec.ShapeTuple(x.shape), params)
        leaves, heads = by_name(params), _heads(model, params, state)
        self._shapes = {name: _shape(name, x.shape, heads) for name, x in leaves.items()}
        self.shapes = _nested({name: spec.ShapeTuple(x) for name, x in self._shapes.items()})
        names = {*leaves, *(x.removeprefix("batch_stats/") for x in by_name(state))}
        self.types = _nested(
            {name: spec.ParameterType[_type(name, x.ndim, names)] for name, x in leaves.items()}
        )

    def for_submission(self, params: Any) -> Any:
        leaves = by_name(params)
        return _nested({name: leaves[name].reshape(x) for name, x in self._shapes.items()})

    def for_model(self, params: Any) -> Any:
        leaves = by_name(params)
        if {name: jnp.shape(x) for name, x in leaves.items()} != self._shapes:
            raise InputError("the parameters no longer have the form of `param_shapes`.")
        return jax.tree.map_with_path(
            lambda path, x: leaves[name_of(path)].reshape(x.shape_tuple), self._own
        )


def _heads(model: Model, params: Any, state: Any) -> dict[str, int]:
    """The number of heads of each built-in attention layer."""
    module = model.module(params, state) if isinstance(model, Adapted) else None
    layers = nnx.iter_graph(module) if isinstance(module, nnx.Module) else ()
    return {"/".join(map(str, path)): x.heads for path, x in layers if isinstance(x, Attention)}


def _shape(name: str, shape: Shape, heads: Mapping[str, int]) -> Shape:
    """AlgoPerf's attention weights have an axis of heads, which Amos and others look for."""
    *layer, projection, last = ["", *name.split("/")]
    if not (count := heads.get("/".join(layer[1:]))):
        return shape
    split = (count, shape[-1] // count)
    if projection == "out":
        return (*split, shape[-1]) if last == "kernel" else shape
    return (*shape[:-1], *split)


def _type(name: str, axes: int, names: Container[str]) -> str:
    """By the names that Flax and the built-in models give. `names` has the statistics' too."""
    layer, _, last = name.rpartition("/")
    if last in ("scale", "bias") and f"{layer}/scale" in names:
        return f"{'BATCH' if f'{layer}/mean' in names else 'LAYER'}_NORM_{last.upper()}"
    projection = _PROJECTIONS.get(layer.rpartition("/")[2])
    if projection and ("attention" in layer.lower() or projection == "QKV"):
        return f"ATTENTION_{'BIAS' if last == 'bias' else projection}"
    if last == "bias":
        return "BIAS"
    if "embed" in name.lower() or last in _EMBEDDINGS:
        return "EMBEDDING"
    return "CONV_WEIGHT" if axes > 2 else "WEIGHT"


def _nested(leaves: Mapping[str, Any]) -> dict[str, Any]:
    return unflatten_dict(leaves, sep="/")
