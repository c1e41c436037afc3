"""Finds out what in a batch is a column, with one entry for each example, and what nests columns.

A list can be either: `[images, labels]` nests two columns, and `[image, image]` is one.
"""

import numbers
import warnings
from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from echo_bench.echoing.copying import pack
from echo_bench.errors import InputError

LAYOUTS = ("stacked", "columns", "examples", "single")
SINGLE = 'Give batches, not single examples, as a DataLoader does. Or add layout="single".'
# The keys of the dicts that stand for a batch inside the stage. Saved states hold them.
PACKED = "echo_bench.examples"
WHOLE, SIZE = "echo_bench.batch", "echo_bench.size"

_CHOOSE = (
    'Say which: layout="examples" if a batch is a list of examples, "columns" if each list in a '
    'batch has one entry for each example, or "stacked" if lists only group arrays.'
)
# A way to read a node is None for a column, and else a dict or list of the ways of its entries.
Way = Any
# By the number of examples that they find. Two ways are enough to know that there are several.
Ways = dict[int, list[Way]]


def packed(examples: Iterable[Any]) -> dict[str, Any]:
    """A batch whose examples are kept apart, to be collated after the echo."""
    return {PACKED: list(map(pack, examples))}


def has_key(batch: Any, key: str) -> bool:
    return type(batch) is dict and key in batch


@dataclass(frozen=True)
class Structure:
    """What is known of a source's batches without looking at them."""

    layout: str | None = None
    batch_size: int | None = None

    def way(self, batch: Any) -> Way:
        """The one way to read `batch` as columns."""
        found = self._ways(batch)
        ways = [way for each in found.values() for way in each]
        if len(ways) > 1:
            raise InputError(f"{_ambiguity(found)}, and echo would mix up examples. {_CHOOSE}")
        # Where there is none, the likeliest gives the most telling error when it is tried.
        return ways[0] if ways else _stacked(batch)

    def length(self, batch: Any, top: bool = True) -> int:
        """The examples of a batch that stays whole, so its entries need not agree."""
        if sizes := self._ways(batch):
            return next(iter(sizes))
        # Plain arrays are the best witnesses, and single values beside them ride along.
        for entry in sorted(_entries(batch), key=lambda x: bool(_entries(x))):
            with suppress(InputError):
                return self.length((entry,) if _is_column_of_values(entry) else entry, False)
        # A batch of the user's own class counts by its attributes, or else as one example.
        if not isinstance(batch, Sized | numbers.Number | np.generic):
            with suppress(InputError):
                return self.length(getattr(batch, "__dict__", {}), False)
            if top:
                return 1
        raise InputError(f"A batch is {batch!r:.60}, which has no first axis. {SINGLE}")

    def counter(self, first: Any) -> Callable[[Any], int]:
        """`length`, but where a batch can be read in several ways, it is read as `first` is."""
        way = next(iter(self._ways(first).values()), [()])[0]

        def length(batch: Any) -> int:
            sizes = [size for size, ways in self._ways(batch).items() if way in ways]
            return sizes[0] if sizes else self.length(batch)

        return length

    def check_length(self, batch: Any) -> None:
        sizes = self._ways(batch)
        if sum(map(len, sizes.values())) > 1:
            counting = f"so `reads` and `fresh_examples` count {next(iter(sizes))}"
            warnings.warn(f"{_ambiguity(sizes)}, {counting}. {_CHOOSE}", stacklevel=1)

    def fits(self, batch: Any) -> bool:
        """Whether this could be a batch, with nothing but columns of one length."""
        return bool(self._ways(batch))

    def _ways(self, batch: Any) -> Ways:
        if has_key(batch, PACKED):
            return {len(batch[PACKED]): [{PACKED: None}]}
        if has_key(batch, WHOLE):
            return {batch[SIZE]: [None]}
        if self.layout == "examples" and not isinstance(batch, list | tuple):
            raise InputError(f'layout is "examples", but a batch is a {type(batch).__name__}.')
        ways = _ways(batch, self.layout, top=True) or {}
        return {self.batch_size: ways[self.batch_size]} if self.batch_size in ways else ways


def _ambiguity(ways: Ways) -> str:
    sizes = " or ".join(map(str, ways))
    return f"A batch can be read in several ways, as {sizes} examples"


def _ways(node: Any, layout: str | None, top: bool = False) -> Ways | None:
    """None means that the node holds no column, so it fits any number of examples."""
    if isinstance(node, Mapping):
        return _as_nest(node, layout)
    if not isinstance(node, list | tuple):
        return {} if _is_value(node) else {len(node): [None]}
    nest, column = _roles(node, layout, top)
    ways = (_as_nest(node, layout) or {}) if nest else {}
    if column:
        ways.setdefault(len(node), []).append(None)
    return ways


def _roles(node: list[Any] | tuple[Any, ...], layout: str | None, top: bool) -> tuple[bool, bool]:
    """Whether a list or tuple may be a nest, and whether a column."""
    if hasattr(node, "_fields"):
        return True, False
    if layout == "examples" or _is_column_of_values(node):
        return False, True
    if layout:
        nest = top or layout == "stacked"
        return nest, not nest
    if top and isinstance(node, tuple):
        return True, False
    # An array that is written as lists, as in Hugging Face's batches.
    if not top and _is_lists(node):
        return False, True
    return True, all(_alike(node[0], entry) for entry in node[1:])


def _as_nest(node: Any, layout: str | None) -> Ways | None:
    entries: list[Ways | None] = []
    sizes = None
    for entry in _entries(node):
        entries.append(own := _ways(entry, layout))
        if own is not None:
            sizes = [size for size in (own if sizes is None else sizes) if size in own]
            if not sizes:
                return {}
    if sizes is None:
        return None
    ways: Ways = {}
    for size in sizes:
        options = [
            own[size] if own else [_stacked(entry)]
            for own, entry in zip(entries, _entries(node), strict=True)
        ]
        way = [each[0] for each in options]
        nested = dict(zip(node, way, strict=True)) if isinstance(node, Mapping) else way
        ways[size] = [nested] * min(max(map(len, options)), 2)
    return ways


def _stacked(node: Any) -> Way:
    if isinstance(node, Mapping):
        return {key: _stacked(entry) for key, entry in node.items()}
    is_nest = isinstance(node, list | tuple) and not _is_column_of_values(node)
    return list(map(_stacked, node)) if is_nest else None


def _alike(one: Any, other: Any) -> bool:
    """Whether these could be two examples of one data set."""
    if one is None or other is None:
        return True
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_alike(x, other[key]) for key, x in one.items())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return all(map(_alike, one[:4], other[:4]))
    return _kind(one) == _kind(other)


def _kind(node: Any) -> object:
    if hasattr(node, "shape"):
        return getattr(node, "dtype", None), len(node.shape)
    return numbers.Number if isinstance(node, numbers.Number) else type(node)


def _entries(node: Any) -> list[Any]:
    if isinstance(node, Mapping):
        return list(node.values())
    return list(node) if isinstance(node, list | tuple) else []


def _is_value(node: Any) -> bool:
    """Whether it is without a first axis."""
    if isinstance(node, str | bytes) or not isinstance(node, Sized):
        return True
    return hasattr(node, "shape") and not len(node.shape)


def _is_column_of_values(node: Any) -> bool:
    # No nest is long, so the start of a long list tells.
    return isinstance(node, list | tuple) and all(map(_is_value, node[:16]))


def _is_lists(node: Any) -> bool:
    return type(node) is list and all(_is_value(x) or _is_lists(x) for x in node[:2])
