"""Stands for a DataLoader's sampler, to have the order of a pass again and start in its middle."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from echo_bench.echoing import generators
from echo_bench.echoing.ranks import rank

_OTHER_ORDER = (
    "The sampler's order differs from that of the saved epoch, so in this epoch some examples come "
    "twice and others not at all. Seed it by the epoch, or use torchdata's StatefulDataLoader."
)


class Resumable:
    """A sampler draws its order when it is started, or with its first indices.

    Args:
        parts: The sampler and those inside it, whose own generators count too.
        drawn: It is called once the order is drawn.

    Attributes:
        order: The generators as this pass drew from them, and its first indices.
    """

    def __init__(self, parts: list[Any], drawn: Callable[[], object]) -> None:
        self._sampler, self._drawn = parts[0], drawn
        own = (getattr(each, "generator", None) for each in parts)
        self._generators = [x for x in own if isinstance(x, torch.Generator)]
        self.go_to(0, None)

    def go_to(self, index: int, order: dict[str, Any] | None) -> None:
        self._index, self._saved = index, order or {}
        self.order = dict(self._saved)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        with self._drawing("start"):
            indices = iter(self._sampler)
        return itertools.islice(self._all(indices), self._index, None)

    def _all(self, indices: Iterator[Any]) -> Iterator[Any]:
        with self._drawing("first"):
            first = list(itertools.islice(indices, 1))
        self.order |= {"indices": repr(first)[:200], "rank": rank()[0]}
        if self._saved.get("rank") == rank()[0] and self._saved["indices"] != self.order["indices"]:
            warnings.warn(_OTHER_ORDER, stacklevel=1)
        self._drawn()
        yield from itertools.chain(first, indices)

    @contextmanager
    def _drawing(self, moment: str) -> Iterator[None]:
        shared, own = self._saved.get(moment, (None, []))
        for generator, state in zip(self._generators, own, strict=False):
            generator.set_state(state.cpu())
        with generators.at(shared) if shared else nullcontext():
            self.order[moment] = generators.position(), [x.get_state() for x in self._generators]
            yield
