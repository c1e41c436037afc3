"""PyTorch's DataLoader, whose examples are echoed before its own collate function joins them."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.data import BatchSampler, default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from echo_bench.echoing.adapters.loader import Collation, Loader, Task, count
from echo_bench.echoing.adapters.structure import PACKED, SIZE, WHOLE, Structure, has_key, packed
from echo_bench.echoing.adapters.workers import FromWorker, Workers
from echo_bench.echoing.loop.options import Options
from echo_bench.echoing.policy import needs_losses


class TorchLoader(Loader):
    """Batches of the default collate function are taken apart again instead, which is faster."""

    seeds_itself = True

    def __init__(self, loader: Any, options: Options) -> None:
        super().__init__(loader, options)
        size, sampler = self._batch_size(), self._samplers()[-1]
        self.drop_last = bool(size and getattr(loader.batch_sampler, "drop_last", False))
        self.shuffles = "Random" in type(sampler).__name__ or getattr(sampler, "shuffle", 0) is True
        # A subclass that iterates in its own way may change what the collate function gave.
        collates = loader.batch_sampler is not None and _iterates_plainly(loader)
        stacks = collates and loader.collate_fn is default_collate
        self.structure = Structure(options.layout or ("stacked" if stacks else None), size)
        # With one example in each batch, they may all differ in shape.
        as_arrays = (stacks and size != 1) or options.layout or options.collated
        self._changes: dict[str, Any] = {"pin_memory": False} if collates else {}
        if collates and (options.augment or not as_arrays):
            whole = options.whole_batches and not options.batch_size
            self._changes["collate_fn"] = partial(
                _with_size if whole else _apart, loader.collate_fn
            )
            self.collation = Collation(loader.collate_fn, options.augment)
        self.workers = 0 if needs_losses(options.arm.policy) else loader.num_workers
        self._pin = loader.pin_memory and torch.cuda.is_available()
        self._workers: Workers | None = None
        # Workers that stay would keep the changes, for whoever iterates the loader next.
        if loader.persistent_workers and self._changes:
            self.batches = unstarted_copy(loader)

    def start(self) -> Iterator[Any]:
        with self._changed():
            return iter(self.batches)

    def get_state(self) -> Any:
        # It may start a pass.
        with self._changed():
            return super().get_state()

    def as_batch(self, item: Any) -> Any:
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


def _iterates_plainly(loader: Any) -> bool:
    return type(loader).__iter__.__module__.startswith(("torch.", "torchdata."))


def _apart(collate: Callable[[Any], Any], examples: Any) -> Any:
    # A data set's `__getitems__` may give a whole batch at once.
    if not isinstance(examples, list):
        return collate(examples)
    batch = packed(examples)
    return {PACKED: FromWorker(batch[PACKED])} if torch.utils.data.get_worker_info() else batch


def _with_size(collate: Callable[[Any], Any], examples: Any) -> Any:
    if not isinstance(examples, list):
        return collate(examples)
    return {SIZE: len(examples), WHOLE: collate(examples)}
