"""A winner's weights: those that were evaluated when it won, and those after its last step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from echo_bench.errors import InputError
from echo_bench.study.checkpoints import Checkpoints
from echo_bench.training import hosts
from echo_bench.training.checkpoint import orbax_checkpointer
from echo_bench.training.cohort import RunningTrial

# Arrays by their paths, which start with `params/` or `state/`.
Weights = dict[str, np.ndarray]


def evaluated(trial: RunningTrial) -> Weights:
    """A copy of what the trial's latest evaluation measured. All hosts must ask."""
    state = trial.program.plain(trial.state)
    params = trial.program.learner.optimizer.evaluated(state.optimizer, state.params)
    return {name: np.array(x, order="C") for name, x in _named(params, state.model).items()}


def save_model(store: Checkpoints, index: int, step: int, weights: Weights) -> None:
    hosts.on_first(lambda: store.write_model(index, step, safetensors.numpy.save(weights)))


def read_model(content: bytes, like: tuple[Any, Any]) -> tuple[Any, Any]:
    """The parameters and the state in a model's file, in the form of those in `like`."""
    types = {name: x.dtype for name, x in _named(*like).items()}
    found = {}
    for name, x in safetensors.deserialize(content):
        # A type of another size shows as another shape.
        flat = np.frombuffer(x["data"], types.get(name, np.uint8))
        found[name] = flat.reshape(x["shape"]) if flat.size == np.prod(x["shape"]) else flat
    return arranged(found, like)


def save_last(store: Checkpoints, index: int, trial: RunningTrial) -> None:
    def save(folder: Path) -> None:
        state = trial.program.plain(trial.state)
        weights = {"params": state.params, "state": state.model}
        # Orbax refuses arrays without elements.
        stored = jax.tree.map(lambda x: np.asarray(x) if x.size else None, weights)
        orbax_checkpointer().save(folder.absolute(), stored)

    hosts.on_first(store.write_weights, index, save)


def read_last(store: Checkpoints, index: int, like: tuple[Any, Any]) -> tuple[Any, Any]:
    stored = store.read_weights(index, orbax_checkpointer().restore)
    empty = {name: np.zeros(x.shape, x.dtype) for name, x in _named(*like).items() if not x.size}
    return arranged(empty | _named(stored.get("params"), stored.get("state")), like)


def arranged(weights: Mapping[str, np.ndarray], like: tuple[Any, Any]) -> tuple[Any, Any]:
    """Every array must have its place, and every place its array."""
    wanted = _named(*like)
    for name in {**wanted, **weights}:
        kept, needed = (x[name].shape if name in x else "nothing" for x in (weights, wanted))
        if kept != needed:
            raise InputError(
                f"The kept weights are not of this model: at {name} they have {kept}, and it has "
                f"{needed}. Give the workload and the data that the study ran with."
            )
    tree = jax.tree.map_with_path(lambda path, _: weights[name_of(path)], _together(*like))
    return tree["params"], tree["state"]


def _named(params: Any, state: Any) -> dict[str, Any]:
    return by_name(_together(params, state))


def _together(params: Any, state: Any) -> dict[str, Any]:
    return {"params": params, "state": state}


def by_name(tree: Any) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
