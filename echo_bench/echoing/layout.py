"""Takes nested batches apart into arrays, and puts them together again."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from echo_bench.errors import InputError


class Layout:
    """The nesting of the dicts, tuples and lists around a batch's arrays."""

    def __init__(self, batch: Any) -> None:
        self.names: list[str] = []
        self._skeleton = self._trace(batch, "batch")
        if not self.names:
            raise InputError(f"A batch must hold at least one array, but the first is {batch!r}.")

    def flatten(self, batch: Any) -> list[np.ndarray]:
        """The arrays of a batch with this layout, which must agree in length."""
        arrays: list[np.ndarray] = []
        _collect(self._skeleton, batch, arrays)
        for name, array in zip(self.names, arrays, strict=True):
            if not array.ndim:
                raise InputError(f"{name} is a single value. Give batches, not single examples.")
            if len(array) != len(arrays[0]):
                raise InputError(
                    f"The arrays of a batch must share their first axis, but {name} has "
                    f"{len(array)} entries and {self.names[0]} has {len(arrays[0])}."
                )
        return arrays

    def unflatten(self, arrays: list[np.ndarray]) -> Any:
        return _build(self._skeleton, iter(arrays))

    def _trace(self, node: Any, name: str) -> Any:
        if isinstance(node, Mapping):
            return {key: self._trace(value, f"{name}[{key!r}]") for key, value in node.items()}
        if _is_nest(node):
            return _like(node, [self._trace(x, f"{name}[{i}]") for i, x in enumerate(node)])
        self.names.append(name)
        return None


def _is_nest(node: Any) -> bool:
    """Whether this is a tuple or list of arrays, as opposed to a column of plain values."""
    return isinstance(node, tuple | list) and not (node and np.isscalar(node[0]))


def _like(node: Any, items: list[Any]) -> Any:
    return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)


def _collect(skeleton: Any, node: Any, arrays: list[np.ndarray]) -> None:
    if skeleton is None and not isinstance(node, dict):
        arrays.append(np.asarray(node))
    elif (
        isinstance(skeleton, dict) and isinstance(node, Mapping) and node.keys() == skeleton.keys()
    ):
        for key, part in skeleton.items():
            _collect(part, node[key], arrays)
    elif _is_nest(skeleton) and _is_nest(node) and len(node) == len(skeleton):
        for part, value in zip(skeleton, node, strict=True):
            _collect(part, value, arrays)
    else:
        raise InputError("A batch is nested differently from the first. Give all the same entries.")


def _build(skeleton: Any, arrays: Iterator[np.ndarray]) -> Any:
    if skeleton is None:
        return next(arrays)
    if isinstance(skeleton, dict):
        return {key: _build(part, arrays) for key, part in skeleton.items()}
    return _like(skeleton, [_build(part, arrays) for part in skeleton])
