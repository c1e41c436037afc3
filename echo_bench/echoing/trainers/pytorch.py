"""The stream as a DataLoader, which trainers take apart and build again.

Lightning calls its class again, with a distributed sampler. Accelerate's `prepare` first asks
whether it is prepared. Its `skip_first_batches` builds a plain DataLoader from the parts.
"""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader

from echo_bench.echoing.adapters import describe, is_prepared
from echo_bench.echoing.adapters.pytorch import resampled
from echo_bench.echoing.loop.resumable import EchoStream
from echo_bench.echoing.options import Options
from echo_bench.errors import InputError

_NO_LENGTH = (
    'Under "auto" an epoch has no length. For a trainer that needs one, give `echo` the `steps` of '
    "an epoch. Or give the trainer max_steps, which counts the repeats too."
)


class EchoLoader(EchoStream, DataLoader):  # type: ignore[misc]
    """It has the attributes of `loader`. Of the `parts` that Lightning gives, samplers count."""

    multiprocessing_context = None

    def __init__(self, loader: Any, options: Options, dataset: Any = None, **parts: Any) -> None:
        sampler, batch_sampler = parts.get("sampler"), parts.get("batch_sampler")
        if sampler is not None or batch_sampler is not None:
            loader = resampled(loader, sampler, batch_sampler)
        EchoStream.__init__(self, loader, options, describe)
        self.loader, self.options, self.dataset = loader, options, loader.dataset
        self.collate_fn = _Collate(loader.collate_fn, options.augment)
        if options.batch_size:
            self.batch_size = options.batch_size
        if is_prepared(loader):
            self._stand_in_for(loader)
        self._expects_accelerate = "accelerate" in sys.modules
        if self._expects_accelerate:
            _accelerate().let_prepare_keep_streams()

    def echo_around(self, loader: Any) -> None:
        """Starts anew, with another loader."""
        self.close()
        EchoLoader.__init__(self, loader, self.options)

    def __len__(self) -> int:
        # Trainer takes the TypeError for a stream that is too long to count.
        if is_prepared(self.loader) and self.options.auto and not self.options.steps:
            self._say_once(_NO_LENGTH)
        return super().__len__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "loader" not in vars(self):
            raise AttributeError(name)
        return getattr(self.loader, name)

    @property
    def _is_accelerate_prepared(self) -> bool:
        if (
            not is_prepared(self.loader)
            and "accelerate" in sys.modules
            and not self._expects_accelerate
        ):
            raise InputError(
                "Import accelerate before you call echo, or call echo(prepare(loader))."
            )
        return is_prepared(self.loader)

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass

    def _loop(self) -> Iterator[Any]:
        if not is_prepared(self.loader):
            yield from super()._loop()
            return
        with _accelerate().announced() as progress:
            for batch in super()._loop():
                progress.end_of_dataloader = self.end_of_dataloader = self._is_at_end()
                yield batch

    def _stand_in_for(self, prepared: Any) -> None:
        """Gives parts from which a DataLoader without workers yields this stream's batches."""
        self.dataset = _Dataset(prepared.dataset)
        self.batch_sampler = _Batches(self, prepared.batch_sampler)
        if isinstance(prepared.sampler, BatchSampler):
            self.sampler = self.batch_sampler  # type: ignore[assignment]
        self.num_workers, self.timeout, self.prefetch_factor = 0, 0, None
        self.pin_memory = self.persistent_workers = False
        self.generator = torch.Generator()
        # The accelerator saves the states of the loaders that it knows.
        prepared.state_dict, prepared.load_state_dict = self.state_dict, self.load_state_dict


def _accelerate() -> Any:
    return importlib.import_module("echo_bench.echoing.adapters.accelerate")


@dataclass
class _Echoed:
    """It passes through a DataLoader in the place of indices. One that is skipped reads nothing."""

    batch: Callable[[], Any]


class _Proxy:
    """Has the attributes of another object."""

    def __init__(self, other: Any) -> None:
        vars(self)["_other"] = other

    def __getattr__(self, name: str) -> Any:
        if name == "_other":
            raise AttributeError(name)
        return getattr(self._other, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._other, name, value)


class _Batches(_Proxy):
    def __init__(self, stream: EchoStream, batch_sampler: Any) -> None:
        super().__init__(batch_sampler)
        vars(self).update(_stream=stream, set_epoch=stream.set_epoch)

    def __iter__(self) -> Iterator[_Echoed]:
        stream = self._stream
        loops: list[Iterator[Any]] = []

        def batch(index: int) -> Any:
            if not loops:
                if index:
                    stream.skip(index)
                loops.append(iter(stream))
            return next(loops[0])

        return (_Echoed(partial(batch, x)) for x in range(stream._length() or sys.maxsize))

    def __len__(self) -> int:
        return len(self._stream)


class _Dataset(_Proxy):
    def __len__(self) -> int:
        return len(self._other)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._other)

    def __getitem__(self, index: Any) -> Any:
        return self._other[index]

    def __getitems__(self, indices: Any) -> Any:
        return indices if isinstance(indices, _Echoed) else [self._other[x] for x in indices]


@dataclass
class _Collate:
    collate: Callable[[Any], Any]
    augment: Callable[[Any], Any] | None

    def __call__(self, examples: Any) -> Any:
        if isinstance(examples, _Echoed):
            return examples.batch()
        warnings.warn(
            "A DataLoader that is built from the parts of an echoed one does not echo. If that "
            "has happened here, call `echo` on the new loader instead.",
            stacklevel=2,
        )
        return self.collate(list(map(self.augment, examples)) if self.augment else examples)
