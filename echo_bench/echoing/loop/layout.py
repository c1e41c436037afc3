"""Takes nested batches apart into NumPy arrays, and puts them together again as they came."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from echo_bench.echoing.copying import copied, is_tensor
from echo_bench.echoing.structure import SINGLE, Way
from echo_bench.errors import InputError

_Build = Callable[[Iterator[np.ndarray]], Any]


class Layout:
    """The dicts, tuples and lists around the columns of `batch`, and the types of all."""

    def __init__(self, batch: Any, way: Way) -> None:
        self.names: list[str] = []
        self._way = way
        self._build = self._trace(batch, way, "batch")
        if not self.names:
            raise InputError(f"A batch must hold at least one array, but the first is {batch!r}.")

    def length(self, batch: Any) -> int:
        column = next(_columns(self._way, batch))
        return len(column if isinstance(column, list | tuple) else self._array(0, column))

    def flatten(self, batch: Any) -> list[np.ndarray]:
        """The arrays of a batch with this layout, which must agree in length."""
        arrays = [self._array(*each) for each in enumerate(_columns(self._way, batch))]
        for name, array in zip(self.names, arrays, strict=True):
            if len(array) != len(arrays[0]):
                raise InputError(
                    f"The arrays of a batch must share their first axis, but {name} has "
                    f"{len(array)} entries and {self.names[0]} has {len(arrays[0])}. "
                    'Pad and stack them, say what they are with `layout`, or use level="batch".'
                )
        return arrays

    def unflatten(self, arrays: list[np.ndarray]) -> Any:
        return self._build(iter(arrays))

    def _array(self, index: int, column: Any) -> np.ndarray:
        if not (array := as_array(column)).ndim:
            raise InputError(f"{self.names[index]} is a single value. {SINGLE}")
        return array

    def _trace(self, node: Any, way: Way, name: str) -> _Build:
        if way is None:
            self.names.append(name)
            restore = _restorer(node)
            return lambda arrays: restore(next(arrays))
        keys = list(way) if isinstance(way, dict) else range(len(way))
        parts = [self._trace(node[key], way[key], f"{name}[{key!r}]") for key in keys]
        join = _joiner(node, list(keys))
        return lambda arrays: join([part(arrays) for part in parts])


def _columns(way: Way, node: Any) -> Iterator[Any]:
    if way is None and not isinstance(node, dict):
        yield node
    elif isinstance(way, dict) and isinstance(node, Mapping) and node.keys() == way.keys():
        for key, part in way.items():
            yield from _columns(part, node[key])
    elif isinstance(way, list) and isinstance(node, list | tuple) and len(node) == len(way):
        for part, entry in zip(way, node, strict=True):
            yield from _columns(part, entry)
    else:
        raise InputError("A batch is nested differently from the first. Give all the same entries.")


def _joiner(node: Any, keys: list[Any]) -> Callable[[list[Any]], Any]:
    """What makes a nest of the type of `node` from its entries."""
    kind: Any = type(node)
    if not isinstance(node, Mapping):
        return getattr(kind, "_make", kind)

    def join(entries: list[Any]) -> Any:
        plain = dict(zip(keys, entries, strict=True))
        with suppress(TypeError):
            return kind(plain)
        return plain

    return join


def as_array(node: Any) -> np.ndarray:
    if isinstance(node, list | tuple):
        return np.fromiter(copied(node), object, len(node))
    if type(node) is not np.ndarray and is_tensor(node):
        # NumPy lacks bfloat16 and the 8-bit floats, so their bits travel as integers.
        torch, bits = sys.modules["torch"], 8 * node.element_size()
        narrow = node.is_floating_point() and bits < 32 and node.dtype != torch.float16
        return (node.view(getattr(torch, f"int{bits}")) if narrow else node).numpy(force=True)
    return np.asarray(node)


def _restorer(node: Any) -> Callable[[np.ndarray], Any]:
    """What gives a column the type of `node`."""
    if isinstance(node, list | tuple):
        return partial(_as_sequence, type(node))
    if is_tensor(node):
        dtype, device = node.dtype, node.device
        return lambda array: sys.modules["torch"].from_numpy(array).view(dtype).to(device)
    kind = np.asarray(node).dtype.kind
    if kind in "SU":
        return lambda array: array.astype(kind)
    return copied if kind == "O" else np.asarray


def _as_sequence(kind: type, array: np.ndarray) -> Any:
    # Each on its own, so that two copies of a read in one batch are two objects.
    return kind(x if isinstance(x, int | str | bytes) else copied(x) for x in array.tolist())
