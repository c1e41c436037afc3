"""A winner's weights: those that were evaluated when it won, and those after its last step."""

from collections.abc import Mapping

import jax
import numpy as np
import safetensors
import safetensors.numpy

from echo_bench.errors import InputError
from echo_bench.models.pure import PyTree, name_of
from echo_bench.storage import files
from echo_bench.study.checkpoints import Checkpoints
from echo_bench.training import hosts
from echo_bench.training.cohort import RunningTrial

# Arrays by their paths, which start with `params/` or `state/`.
Weights = dict[str, np.ndarray]
ParamsAndState = tuple[PyTree, PyTree]


def evaluated(trial: RunningTrial) -> Weights:
    """A copy of what the trial's latest evaluation measured. All hosts must ask."""
    state = trial.program.plain(trial.state)
    params = trial.program.learner.evaluated(state).all_params
    return {k: np.array(x, order="C") for k, x in by_name(_together(params, state.model)).items()}


def save_model(store: Checkpoints, index: int, step: int, weights: Weights) -> None:
    path = store.model_path(index, step)
    hosts.on_first(lambda: files.write_bytes(path, safetensors.numpy.save(weights)))


def read_model(content: bytes, like: ParamsAndState) -> ParamsAndState:
    """The parameters and the state in a model's file, in the form of those in `like`."""
    types, found = {name: x.dtype for name, x in by_name(_together(*like)).items()}, {}
    for name, x in safetensors.deserialize(content):
        # A type of another size shows as another shape.
        flat = np.frombuffer(x["data"], types.get(name, np.uint8))
        found[name] = flat.reshape(x["shape"]) if flat.size == np.prod(x["shape"]) else flat
    return arranged(found, like)


def save_last(store: Checkpoints, index: int, trial: RunningTrial) -> None:
    def save() -> None:
        state = trial.program.plain(trial.state)
        # Orbax refuses arrays without elements.
        kept = jax.tree.map(
            lambda x: np.asarray(x) if x.size else None, (state.all_params, state.model)
        )
        store.write_weights(index, _together(*kept))

    hosts.on_first(save)


def read_last(store: Checkpoints, index: int, like: ParamsAndState) -> ParamsAndState:
    wanted = by_name(_together(*like))
    empty = {name: np.zeros(x.shape, x.dtype) for name, x in wanted.items() if not x.size}
    return arranged(empty | by_name(store.read_weights(index)), like)


def arranged(weights: Mapping[str, np.ndarray], like: ParamsAndState) -> ParamsAndState:
    """Every array must have its place, and every place its array."""
    wanted = by_name(_together(*like))
    for name in {**wanted, **weights}:
        kept, needed = (x[name].shape if name in x else "nothing" for x in (weights, wanted))
        if kept != needed:
            raise InputError(
                f"The kept weights are not of this model: at {name} they have {kept}, and it has "
                f"{needed}. Give the workload and the data that the study ran with."
            )
    tree = jax.tree.map_with_path(lambda path, _: weights[name_of(path)], _together(*like))
    return tree["params"], tree["state"]


def by_name(tree: PyTree) -> Weights:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _together(params: PyTree, state: PyTree) -> dict[str, PyTree]:
    return {"params": params, "state": state}
