"""Takes nested batches apart into NumPy arrays, and puts them together again as they came."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

import numpy as np

from echo_bench.errors import InputError

_SINGLE = "Give batches, not single examples: a DataLoader with a batch size, say."


class Layout:
    """The nesting of the dicts, tuples and lists around a batch's columns, and their types."""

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
                raise InputError(f"{name} is a single value. {_SINGLE}")
            if len(array) != len(arrays[0]):
                raise InputError(
                    f"The arrays of a batch must share their first axis, but {name} has "
                    f"{len(array)} entries and {self.names[0]} has {len(arrays[0])}. "
                    "Pad and stack them, or echo whole batches."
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
        return _restorer(node)


def length(batch: Any) -> int:
    """The examples in a batch whose entries may be ragged, such as lists of images."""
    entries = _entries(batch)
    # A tuple of lists of equally shaped arrays has no first axis of its own.
    lists = [len(x) for x in entries or () if isinstance(x, list | tuple) and _is_nest(x)]
    if len(lists) == len(entries or ()) > 1 and len(set(lists)) == 1:
        return lists[0]
    if entries is None and isinstance(batch, Sized) and getattr(batch, "shape", True) != ():
        return len(batch)
    # Plain arrays are the best witnesses, and single values beside them ride along.
    for entry in sorted(entries or (), key=lambda entry: _entries(entry) is not None):
        if isinstance(entry, Sized) and not np.isscalar(entry) and getattr(entry, "shape", 1) != ():
            return length(entry)
    raise InputError(f"A batch is {batch!r:.60}, which has no first axis. {_SINGLE}")


def _entries(node: Any) -> list[Any] | None:
    if isinstance(node, Mapping):
        return list(node.values())
    return list(node) if _is_nest(node) else None


def _is_nest(node: Any) -> bool:
    """Whether this is a tuple or list of columns, as opposed to a column of plain values."""
    if not isinstance(node, tuple | list) or not node:
        return False
    if isinstance(node, tuple) and isinstance(node[0], list):
        return True
    return any(map(_holds_array, node if len(node) <= 16 else node[:1]))


def _holds_array(node: Any) -> bool:
    if isinstance(node, Mapping):
        return any(map(_holds_array, node.values()))
    return _is_nest(node) or len(getattr(node, "shape", ())) > 0


def _like(node: Any, items: list[Any]) -> Any:
    return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)


def _is_tensor(node: Any) -> bool:
    return "torch" in sys.modules and isinstance(node, sys.modules["torch"].Tensor)


def as_array(node: Any) -> np.ndarray:
    if isinstance(node, list | tuple):
        return np.fromiter(copy.deepcopy(node), object, len(node))
    if type(node) is not np.ndarray and _is_tensor(node):
        # NumPy lacks bfloat16 and the 8-bit floats, so their bits travel as integers.
        torch, bits = sys.modules["torch"], 8 * node.element_size()
        narrow = node.is_floating_point() and bits < 32 and node.dtype != torch.float16
        return (node.view(getattr(torch, f"int{bits}")) if narrow else node).numpy(force=True)
    return np.asarray(node)


def _restorer(node: Any) -> Callable[[np.ndarray], Any]:
    """What gives a column the type of `node`."""
    if isinstance(node, list | tuple):
        return partial(_as_sequence, type(node))
    if _is_tensor(node):
        dtype, device = node.dtype, node.device
        return lambda array: sys.modules["torch"].from_numpy(array).view(dtype).to(device)
    kind = np.asarray(node).dtype.kind
    if kind in "SU":
        return lambda array: array.astype(kind)
    return copy.deepcopy if kind == "O" else np.asarray


def _as_sequence(kind: type, array: np.ndarray) -> Any:
    return kind(copy.deepcopy(array.tolist()))


def _collect(skeleton: Any, node: Any, arrays: list[np.ndarray]) -> None:
    if callable(skeleton) and not isinstance(node, dict):
        arrays.append(as_array(node))
    elif (
        isinstance(skeleton, dict) and isinstance(node, Mapping) and node.keys() == skeleton.keys()
    ):
        for key, part in skeleton.items():
            _collect(part, node[key], arrays)
    elif isinstance(skeleton, tuple | list) and _is_nest(node) and len(node) == len(skeleton):
        for part, value in zip(skeleton, node, strict=True):
            _collect(part, value, arrays)
    else:
        raise InputError("A batch is nested differently from the first. Give all the same entries.")


def _build(skeleton: Any, arrays: Iterator[np.ndarray]) -> Any:
    if callable(skeleton):
        return skeleton(next(arrays))
    if isinstance(skeleton, dict):
        return {key: _build(part, arrays) for key, part in skeleton.items()}
    return _like(skeleton, [_build(part, arrays) for part in skeleton])
