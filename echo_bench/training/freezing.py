"""Divides a model's parameters into those that train and those that `freeze` names."""

import re
from collections.abc import Collection

import jax

from echo_bench.errors import InputError, listed
from echo_bench.models.pure import Pair, PyTree
from echo_bench.models.weights import dotted_names


def divided(params: PyTree, pattern: str | None) -> Pair:
    """Those that train and those that do not. Each tree has None in the other's places."""
    if not pattern:
        return params, None
    names, (leaves, structure) = dotted_names(params), jax.tree.flatten(params)
    frozen = [bool(re.search(pattern, name)) for name in names]
    if all(frozen) or not any(frozen):
        raise InputError(
            f"freeze is {pattern!r}, which is found in {'all' if any(frozen) else 'none'} of the "
            f"parameters' names. Some are {', '.join(names[:: len(names) // 12 + 1])}."
        )
    pairs = [
        (None, x) if is_frozen else (x, None) for x, is_frozen in zip(leaves, frozen, strict=True)
    ]
    trained, others = (jax.tree.unflatten(structure, side) for side in zip(*pairs, strict=True))
    return trained, others


def joined(params: PyTree, frozen: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: y if x is None else x, params, frozen, is_leaf=_is_none)


def describe(params: PyTree, pattern: str, new: Collection[str]) -> list[str]:
    """`new` names those that pretrained weights do not give."""
    trained, frozen = divided(params, pattern)
    count, total = (sum(x.size for x in jax.tree.leaves(each)) for each in (trained, params))
    notes = [f"{count:,} of {total:,} parameters train: {listed(dotted_names(trained))}."]
    if random := [name for name in dotted_names(frozen) if name in new]:
        notes += [f"Warning: {listed(random)} are frozen, though they are not pretrained."]
    return notes


def _is_none(leaf: object) -> bool:
    return leaf is None
