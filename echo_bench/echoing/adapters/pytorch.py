"""PyTorch's DataLoader, whose examples are echoed before its own collate function joins them."""

import copy
import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data import BatchSampler, IterableDataset, default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from echo_bench.echoing import generators
from echo_bench.echoing.adapters.sampling import Resumable
from echo_bench.echoing.adapters.workers import FromWorker, Workers
from echo_bench.echoing.loader import Collation, Loader, Task, count
from echo_bench.echoing.options import Options
from echo_bench.echoing.policy import needs_losses
from echo_bench.echoing.ranks import loader_worker
from echo_bench.echoing.structure import PACKED, SIZE, WHOLE, Structure, has_key, packed
from echo_bench.errors import InputError


class TorchLoader(Loader):
    """To mix examples, it takes default-collated batches apart again, and collates others later."""

    seeds_itself = True

    def __init__(self, loader: Any, options: Options) -> None:
        super().__init__(loader, options)
        size, samplers = self._batch_size(), self._samplers()
        self.drop_last = bool(size and getattr(loader.batch_sampler, "drop_last", False))
        shuffled = getattr(samplers[-1], "shuffle", 0) is True
        self.shuffles = "Random" in type(samplers[-1]).__name__ or shuffled
        # A subclass that iterates in its own way may change what the collate function gave.
        plain = type(loader).__iter__.__module__.startswith(("torch.", "torchdata."))
        collates = loader.batch_sampler is not None and plain
        indexed = plain and not isinstance(loader.dataset, IterableDataset)
        stacks = collates and loader.collate_fn is default_collate
        self.structure = Structure(options.layout or ("stacked" if stacks else None), size)
        self.owns_batches = stacks or (plain and loader.num_workers > 0)
        self._changes: dict[str, Any] = {}
        self._collate = self._sampler = None
        if collates:
            _check_mixing(samplers, options)
            # With one example in each batch, they may all differ in shape.
            as_arrays = (stacks and size != 1) or options.layout or options.rule == 1
            apart = options.augment or not (as_arrays or options.untouched)
            join = _apart if apart else _with_size if options.untouched else operator.call
            watches = indexed and not (options.augment or options.transform)
            self._collate = _Watching(partial(join, loader.collate_fn), watches)
            pins = loader.pin_memory and join is _with_size
            self._changes = {"collate_fn": self._collate, "pin_memory": pins}
            self.collation = Collation(loader.collate_fn, options.augment)
        if indexed and not self.has_state:
            self._sampler = Resumable(
                samplers, self._collate.overlook_draws if self._collate else bool
            )
            self._changes["batch_sampler" if collates else "sampler"] = self._sampler
        self.repeats_order = self._sampler is not None
        self.workers = 0 if needs_losses(options.policy) else loader.num_workers
        self._pin = loader.pin_memory and torch.cuda.is_available()
        self._workers: Workers | None = None
        # Workers that stay would keep the changes, for whoever iterates the loader next.
        if loader.persistent_workers and self._changes:
            self.batches = unstarted_copy(loader)

    def go_to(self, index: int, order: Any) -> int:
        if self._sampler is None:
            return 0
        self._sampler.go_to(index, order)
        self.order = self._sampler.order
        return min(index, (index and self.count_batches()) or index)

    def start(self) -> Iterator[Any]:
        with self._changed():
            return iter(self.batches)

    def watch(self) -> None:
        if self._collate and not self.batches.num_workers:
            self._collate.watch()

    def get_state(self) -> Any:
        # It may start a pass.
        with self._changed() if getattr(self.batches, "_iterator", None) is None else nullcontext():
            return super().get_state()

    def as_batch(self, item: Any) -> Any:
        if self._collate:
            item, drew = item
            self.augments |= drew
        return item if has_key(item, PACKED) else super().as_batch(item)

    def collate_in_workers(self, tasks: Iterator[Task], seed: list[int]) -> Iterator[Any]:
        self._workers = self._workers or Workers(self.batches, self.collation, self._pin)
        return self._workers.run(tasks, seed)

    def deliver(self, batch: Any) -> Any:
        return pin_memory(batch) if self._pin else batch

    @property
    def numbers_passes(self) -> bool:
        return any(hasattr(each, "set_epoch") for each in self._samplers())

    def count_examples(self) -> tuple[int, int] | None:
        loader, size, batches = self.batches, self._batch_size(), self.count_batches()
        if not (size and batches):
            return super().count_examples()
        if self.drop_last or getattr(loader.batch_sampler, "even_batches", False):
            return batches * size, size
        total = count(getattr(loader.batch_sampler, "sampler", None)) or count(loader.dataset)
        return (total, min(size, total)) if total and -(-total // size) == batches else None

    def _with_set_epoch(self) -> list[Any]:
        parts = {id(each): each for each in (*self._samplers(), self.batches.dataset)}
        return super()._with_set_epoch() or [x for x in parts.values() if hasattr(x, "set_epoch")]

    def _samplers(self) -> list[Any]:
        """From the outermost to the one that gives single indices."""
        loader = self.batches
        found = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
        for name in ("batch_sampler", "sampler"):
            if (inner := getattr(found[-1], name, None)) is not None:
                found.append(inner)
        return found

    def _batch_size(self) -> int | None:
        sampler = self.batches.batch_sampler
        size = getattr(sampler, "batch_size", None)
        # Accelerate can split each batch among the ranks.
        return size // sampler.num_processes if getattr(sampler, "split_batches", 0) else size

    @contextmanager
    def _changed(self) -> Iterator[None]:
        """An iterator keeps the settings that its loader had when it was made."""
        settings = vars(self.batches)
        usual = {name: settings[name] for name in self._changes}
        settings.update(self._changes)
        try:
            yield
        finally:
            settings.update(usual)


def unstarted_copy(loader: Any, **changes: Any) -> Any:
    other = copy.copy(loader)
    vars(other).update(_iterator=None, _initial_iter_for_state_dict=False, **changes)
    return other


def resampled(loader: Any, sampler: Any, batch_sampler: Any) -> Any:
    """A copy of the loader with the one or the other."""
    if batch_sampler is not None:
        sampler = getattr(batch_sampler, "sampler", loader.sampler)
    elif loader.batch_sampler is not None:
        usual = loader.batch_sampler
        batch_sampler = BatchSampler(sampler, usual.batch_size, usual.drop_last)
    return unstarted_copy(loader, sampler=sampler, batch_sampler=batch_sampler)


@dataclass
class _Watching:
    """Collates, and tells whether the shared generators were drawn from to make the batch.

    That can be told of a worker's second batch, and of one that the loop itself waits for.
    """

    collate: Callable[[Any], Any]
    watches: bool
    since: generators.Position | None = None

    def watch(self) -> None:
        self.since = generators.position() if self.watches else None

    def overlook_draws(self) -> None:
        """Those so far were the sampler's."""
        self.since = self.since and generators.position()

    def __call__(self, examples: Any) -> list[Any]:
        batch, drew = self.collate(examples), False
        if self.since:
            drew, self.since, self.watches = self.since != generators.position(), None, False
        elif loader_worker():
            self.watch()
        return [batch, drew]


def _check_mixing(samplers: list[Any], options: Options) -> None:
    """A batch sampler of the user's own chooses which examples share a batch."""
    batching = next(
        x for x in samplers if not type(x).__module__.startswith("accelerate.") or x is samplers[-1]
    )
    own = not type(batching).__module__.startswith(("torch.", "torchdata.", "accelerate."))
    if own and not (options.whole_batches or options.batch_size) and "level" in options.unnamed:
        problem = (
            f"Mixing examples takes apart the batches that {type(batching).__name__} chose. Add "
            'level="batch" to keep them, or level="example" to mix them all the same.'
        )
        if "policy" not in options.unnamed and not options.rule:
            raise InputError(problem)
        warnings.warn(problem, stacklevel=1)


def _apart(collate: Callable[[Any], Any], examples: Any) -> Any:
    # A data set's `__getitems__` may give a whole batch at once.
    if not isinstance(examples, list):
        return collate(examples)
    batch = packed(examples)
    return {PACKED: FromWorker(batch[PACKED])} if loader_worker() else batch


def _with_size(collate: Callable[[Any], Any], examples: Any) -> Any:
    if not isinstance(examples, list):
        return collate(examples)
    return {SIZE: len(examples), WHOLE: collate(examples)}
