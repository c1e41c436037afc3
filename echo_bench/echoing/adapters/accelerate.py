"""The loaders that Accelerate prepares, which Hugging Face's Trainer uses too."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from accelerate import Accelerator
from accelerate.data_loader import DataLoaderDispatcher
from accelerate.state import GradientState, PartialState
from accelerate.utils import send_to_device, synchronize_rng_states

from echo_bench.echoing.adapters import is_prepared
from echo_bench.echoing.adapters.pytorch import TorchLoader, unstarted_copy
from echo_bench.echoing.loader import Loader
from echo_bench.echoing.options import Options
from echo_bench.echoing.structure import Structure
from echo_bench.errors import InputError


def describe(prepared: Any, options: Options) -> Loader:
    dispatches = isinstance(prepared, DataLoaderDispatcher) and PartialState().num_processes > 1
    return (_Dispatched if dispatches else _Sharded)(prepared, options)


class _Sharded(TorchLoader):
    """Reads the DataLoader inside. The prepared one would announce the end of its own epoch."""

    def __init__(self, prepared: Any, options: Options) -> None:
        super().__init__(unstarted_copy(prepared.base_dataloader), options)
        self._prepared, self._number = prepared, prepared.iteration
        self._synchronized, self.repeats_order = False, True

    def start(self) -> Iterator[Any]:
        prepared = self._prepared
        # This takes all ranks at once, and with `steps` they start later passes at their own times.
        if getattr(prepared, "rng_types", None) and not self._synchronized:
            synchronize_rng_states(prepared.rng_types, prepared.synchronized_generator)
            self._synchronized = self._options.steps is not None
        self.set_epoch(prepared.iteration)
        prepared.iteration += 1
        batches, skipped = super().start(), getattr(prepared, "skip_batches", 0)
        return itertools.islice(batches, skipped, None) if skipped else batches

    def deliver(self, batch: Any) -> Any:
        prepared = self._prepared
        dispatches = isinstance(prepared, DataLoaderDispatcher)
        device = prepared.state.device if dispatches else prepared.device
        if device is None:
            return super().deliver(batch)
        return send_to_device(super().deliver(batch), device, non_blocking=prepared._non_blocking)

    @property
    def epoch(self) -> int | None:
        return self._number

    def set_epoch(self, number: int) -> None:
        self._prepared.iteration = self._number = number
        super().set_epoch(number)


class _Dispatched(Loader):
    """The first rank reads and collates for all, and sends each its part."""

    has_state = in_any_thread = False

    def __init__(self, prepared: Any, options: Options) -> None:
        if options.auto or options.prefetch:
            raise InputError(
                'Accelerate sends these batches from the first rank, so "auto" and prefetch, which '
                "read in a thread, could block the job. Set dispatch_batches=False."
            )
        super().__init__(prepared, options)
        self.structure = Structure(options.layout or "stacked")
        self.drop_last, self.repeats_order = prepared._drop_last, True
        prepared.gradient_state = _Unheard()


@cache
def let_prepare_keep_streams() -> None:
    """`prepare` has no hook for a loader that wraps another, and would build one with no echo."""
    usual = Accelerator.prepare_data_loader

    @wraps(usual)
    def prepare_data_loader(accelerator: Any, data_loader: Any, *more: Any, **named: Any) -> Any:
        if hasattr(type(data_loader), "echo_around") and not is_prepared(data_loader.loader):
            data_loader.echo_around(usual(accelerator, data_loader.loader, *more, **named))
            accelerator._dataloaders.pop()
        return usual(accelerator, data_loader, *more, **named)

    Accelerator.prepare_data_loader = prepare_data_loader  # type: ignore[method-assign,assignment]


class _Unheard:
    def _add_dataloader(self, loader: Any) -> None:
        pass

    _remove_dataloader = _add_dataloader


class Progress:
    """What Accelerate asks of the loader in use, to end an accumulation with the epoch."""

    end_of_dataloader = False
    remainder = -1


@contextmanager
def announced() -> Iterator[Progress]:
    state, progress = GradientState(), Progress()
    state._add_dataloader(progress)
    try:
        yield progress
    finally:
        # The accelerator may be gone by the time that a loop which was left is collected.
        if state.initialized:
            state._remove_dataloader(progress)
