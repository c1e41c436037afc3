"""Saves and restores arrays with Orbax, on one host and in a local folder."""

from pathlib import Path
from typing import Any

import jax
import numpy as np


def save(folder: Path, tree: Any) -> None:
    # Orbax refuses arrays without elements; `restore` takes those from `like`.
    stored = jax.tree.map(lambda x: np.asarray(x) if x.size else None, tree)
    _checkpointer().save(folder.absolute(), stored)


def save_leaves(folder: Path, tree: Any) -> None:
    """Saves any pytree, such as an optimizer's state, as a plain list."""
    save(folder, {"leaves": jax.tree.leaves(tree)})


def restore_leaves(folder: Path) -> list[np.ndarray | None]:
    return _checkpointer().restore(folder.absolute())["leaves"]


def rebuild(leaves: list[np.ndarray | None], like: Any) -> Any:
    """The tree that `restore_leaves` read, given one with the same structure."""
    blanks, structure = jax.tree.flatten(like)
    pairs = zip(leaves, blanks, strict=True)
    return jax.tree.unflatten(structure, [blank if leaf is None else leaf for leaf, blank in pairs])


def _checkpointer() -> Any:
    # Orbax takes seconds to import, and short runs never checkpoint.
    import orbax.checkpoint as ocp

    alone = ocp.options.MultiprocessingOptions(active_processes={jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
