"""Copies of batches and examples that share no memory with the source's."""

import copy
import dataclasses
import io
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

_LARGE_BYTES = 1 << 14


def is_tensor(node: Any) -> bool:
    return "torch" in sys.modules and isinstance(node, sys.modules["torch"].Tensor)


def copied(batch: Any) -> Any:
    """A deep copy. That of a slice of a tensor would otherwise hold the whole tensor."""
    tensors = _tensors(batch) if "torch" in sys.modules else ()
    return copy.deepcopy(batch, {id(x): x.clone() for x in tensors if not x.requires_grad})


def _tensors(node: Any) -> Iterator[Any]:
    if is_tensor(node):
        yield node
    elif isinstance(node, Mapping | list | tuple):
        for entry in node.values() if isinstance(node, Mapping) else node:
            if not isinstance(entry, int | float | str | bytes):
                yield from _tensors(entry)
    elif isinstance(node, np.ndarray) and node.dtype.hasobject:
        yield from _tensors(node.tolist())
    elif dataclasses.is_dataclass(node):
        yield from _tensors([getattr(node, x.name, None) for x in dataclasses.fields(node)])


def pack(example: Any, large: list[np.ndarray] | None = None) -> bytes | tuple[Any]:
    """Bytes cross between processes in one piece, where each tensor would take a file handle.

    Given a list, it leaves the contents of large arrays out, and adds views of them to the list.
    """

    def stays_inside(content: pickle.PickleBuffer) -> bool:
        if large is None or content.raw().nbytes < _LARGE_BYTES:
            return True
        large.append(np.asarray(content.raw()))
        return False

    try:
        _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=stays_inside).dump(example)
    except Exception:
        return (copied(example),)
    return file.getvalue()


def unpack(packed: bytes | memoryview | tuple[Any], large: Iterable[np.ndarray] = ()) -> Any:
    """A new copy of the example, which takes over the arrays in `large`."""
    return copied(packed[0]) if isinstance(packed, tuple) else pickle.loads(packed, buffers=large)


class _Pickler(pickle.Pickler):
    def reducer_override(self, node: Any) -> Any:
        if isinstance(node, np.ndarray) and type(node) in (np.ndarray, np.memmap):
            if node.dtype.kind not in "biufc":
                return node.copy().__reduce_ex__(5)
            # This loads faster than NumPy's own pickle, and can always be written to.
            content = pickle.PickleBuffer(np.require(node, requirements=("C", "W")).data)
            return np.ndarray, (node.shape, node.dtype.str, content)
        if not is_tensor(node):
            return NotImplemented
        torch = sys.modules["torch"]
        # NumPy's pickles are far faster than PyTorch's, for the tensors that it can hold.
        with suppress(TypeError, RuntimeError):
            channels_last = node.is_contiguous(memory_format=torch.channels_last)
            if type(node) is torch.Tensor and (node.is_contiguous() or not channels_last):
                return torch.from_numpy, (node.numpy(),)
        return node.detach().clone().__reduce_ex__(5)
