"""Turns a cohort into a checkpoint and back, with Orbax. One host's state serves all."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from echo_bench.study.checkpoints import Checkpoint, Checkpoints
from echo_bench.training import devices, hosts
from echo_bench.training.clock import Clock
from echo_bench.training.cohort import Cohort, RunningTrial

_SAVED = ("curve", "losses", "loss_limit")
_PLANS = "plans.npz"


def save(store: Checkpoints, name: str, cohort: Cohort) -> None:
    trials = {str(i): {key: getattr(x, key) for key in _SAVED} for i, x in cohort.trials.items()}
    readings, pace = cohort.clock.readings(), cohort.pace_records()
    plans = cohort.feedback.states()

    def save_states(folder: Path) -> None:
        for index, trial in cohort.trials.items():
            _save_arrays(folder / str(index), {"leaves": jax.tree.leaves(trial.state)})
        if plans:
            _save_plain(folder / _PLANS, plans)

    checkpoint = Checkpoint(name, cohort.step, readings, cohort.size, trials, pace)
    hosts.on_first(store.write, checkpoint, save_states)


def restore(store: Checkpoints, name: str, cohort: Cohort) -> None:
    """Moves a started cohort to where the checkpoint is. Leaves it alone if that is lost."""
    stored: dict[int, list[Any]] = {}

    def read_states(folder: Path) -> None:
        for index, trial in cohort.trials.items():
            leaves = _checkpointer().restore(folder.absolute() / str(index))["leaves"]
            pairs = zip(leaves, jax.tree.leaves(trial.state), strict=True)
            stored[index] = [np.asarray(blank) if x is None else x for x, blank in pairs]
        if cohort.trainer.needs_losses:
            cohort.feedback.saved = _load_plain(folder / _PLANS)

    if (checkpoint := hosts.on_first(store.read, name, read_states)) is None:
        return
    for index, trial in cohort.trials.items():
        leaves = hosts.on_first(stored.pop, index)
        state = devices.replicate(jax.tree.unflatten(jax.tree.structure(trial.state), leaves))
        saved = checkpoint.trials[str(index)]
        cohort.trials[index] = RunningTrial(trial.program, trial.hparams, state, **saved)
    cohort.step, cohort.size = checkpoint.step, checkpoint.cohort_size
    cohort.paces = cohort.trainer.pipeline.paces(checkpoint.pace)
    cohort.feedback.saved = hosts.on_first(lambda: cohort.feedback.saved)
    cohort.clock = Clock(**checkpoint.clock)


def save_weights(store: Checkpoints, index: int, trial: RunningTrial) -> None:
    weights = {"params": trial.state.params, "state": trial.state.model}
    hosts.on_first(store.write_weights, index, lambda folder: _save_arrays(folder, weights))


def _save_arrays(folder: Path, tree: Any) -> None:
    # Orbax refuses arrays without elements, so `restore` takes those from the new state.
    stored = jax.tree.map(lambda x: np.asarray(x) if x.size else None, tree)
    _checkpointer().save(folder.absolute(), stored)


def _save_plain(path: Path, value: Any) -> None:
    """Lists and dicts of numbers, text and arrays. Unlike a pickle, it runs no code when read."""
    arrays = []

    def numbered(array: np.ndarray | np.generic) -> dict[str, str]:
        arrays.append(array)
        return {"numpy array": f"arr_{len(arrays) - 1}"}

    document = json.dumps(value, default=numbered)
    np.savez(path, *arrays, document=document)


def _load_plain(path: Path) -> Any:
    with np.load(path) as stored:

        def array(node: dict[str, Any]) -> Any:
            return stored[node["numpy array"]][()] if "numpy array" in node else node

        return json.loads(stored["document"].item(), object_hook=array)


def _checkpointer() -> Any:
    # Orbax takes seconds to import, and short runs never checkpoint.
    import orbax.checkpoint as ocp

    alone = ocp.options.MultiprocessingOptions(active_processes={jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
