"""Masks that keep a quarter of k-space's columns: the central 8%, and others at random."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_KEPT, _CENTRAL = 0.25, 0.08


def draw_mask(key: jax.Array, example: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """A workload's `augment`. A column's draw depends on its index alone, and not on padding."""
    places = jnp.arange(len(example["mask"]))
    draws = jax.vmap(lambda at: jax.random.uniform(jax.random.fold_in(key, at)))(places)
    return {**example, "mask": _mask(places, draws, example["kspace_length"])}


def fixed_mask(columns: int, padded: int) -> np.ndarray:
    """That of evaluation, which is the same for all slices of so many columns."""
    # RandomState's stream is the same in every version of NumPy.
    draws = np.random.RandomState(0).uniform(size=padded)
    return _mask(np.arange(padded), draws, np.int32(columns))


def _mask(places: Any, draws: Any, columns: Any) -> Any:
    central = (columns * _CENTRAL).round()
    first = (columns - central + 1) // 2
    chosen = draws < (columns * _KEPT - central) / (columns - central)
    return (chosen | ((first <= places) & (places < first + central))) & (places < columns)
