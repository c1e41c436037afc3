"""The user's source, pass after pass: starting it again, numbering its passes, and its state."""

import copy
import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from echo_bench.echoing.adapters.loader import (
    Loader,
    has_state,
    is_instance,
    is_iterable,
    state_method,
)
from echo_bench.echoing.loop import generators
from echo_bench.echoing.loop.options import Options
from echo_bench.errors import InputError

_END = object()


def is_prepared(batches: Any) -> bool:
    """Whether it is a loader of Accelerate's."""
    return is_instance(batches, "accelerate.data_loader", "DataLoaderAdapter")


def describe(batches: Any, options: Options) -> Loader:
    # These modules import their libraries, which are loaded already if the source is theirs.
    if is_prepared(batches):
        return importlib.import_module(f"{__package__}.accelerate").describe(batches, options)
    if is_instance(batches, "torch.utils.data", "DataLoader"):
        return importlib.import_module(f"{__package__}.pytorch").TorchLoader(batches, options)
    return Loader(batches, options)


class Source:
    """Yields the batches of one pass, or with `steps`, of one after another while they last.

    Attributes:
        loader: That of the latest pass. A function has none before its first.
        number: What `set_epoch` was given for this pass, by anyone.
        before: The result of `between` as this pass started.
        draws: Whether reading draws from the process's random generators, once that is known.
    """

    def __init__(self, batches: Any, options: Options) -> None:
        self.is_iterator = isinstance(batches, Iterator)
        self.loader: Any = describe(batches, options) if is_iterable(batches) else None
        self.ended = True
        self.draws: bool | None = None if _is_watched(options) else False
        self.number: int | None = None
        self.before: Any = None
        self._batches, self._options = batches, options
        self._endless = options.steps is not None and not self.is_iterator
        self._iterable = batches
        self._iterator: Any = None
        # Whether the next pass is known to have the same loader, and whether this one was left.
        self._same, self._left = is_iterable(batches), False
        # A restored state of the last pass, and of this one until a batch is read.
        self._carried: Any = None
        self._unread: Any = None
        # Whether this loader has started a pass, and whether `start` was given a number.
        self._passed = self._numbered = False
        self._may_be_spent = self._iterators_have_state = False
        self._reads = 0

    def __iter__(self) -> "Source":
        return self

    def __next__(self) -> Any:
        if self.ended:
            raise StopIteration
        with self._watched(self._endless or self._reads > 0):
            item = self._read()
            if item is _END and self._endless:
                self.ended, numbered = True, self._numbered or self._numbers_passes
                self.start((self.number or 0) + 1 if numbered else None)
                item = self._read()
        self._reads += 1
        if self.draws is None and (self._reads > 1 or item is _END):
            self.draws = False
        if item is _END:
            self.ended = True
            raise StopIteration
        return self.loader.as_batch(item)

    def start(self, number: int | None) -> None:
        """Starts a pass. A `number` goes to the loader's `set_epoch`."""
        self._load(number)
        carried, self._carried, self._numbered = self._carried, None, number is not None
        self._may_be_spent = bool(carried) and self.loader.carries_state
        if self._may_be_spent:
            self.loader.set_state(carried["state"])
            if carried["left"]:
                self._restart(number)
        saves = not (carried or self._endless)
        self.before = self._state_of_loader(self._left) if saves and self._passed else carried
        first = not self._passed
        self._open()
        # Before its first pass a loader may have no state, and some have none before a batch.
        with suppress(Exception):
            self.before = self._state_of_loader(False) if saves and first else self.before

    def resume(self, state: Any, number: int | None, numbered: bool, ended: bool = False) -> None:
        """Takes up a pass at a result of `get_state`."""
        self._load(number)
        self._numbered, self._unread, self.number = numbered, state, number
        if ended:
            self._carried = {"state": state, "left": False} if self._same else None
            self.draws, self._iterators_have_state = False, True
            return
        # A loader takes its state before it starts, and an iterator afterwards.
        if self.loader.has_state:
            self.loader.set_state(state)
        self._open()
        if not self.loader.has_state:
            self._state_method(1)(state)

    def leave(self) -> None:
        """Ends the pass, and frees what reads it."""
        if self._iterator is not None:
            self._left = not self.ended
            self.loader.end()
        self._iterator = self._unread = None
        self.ended = True

    @property
    def has_state(self) -> bool:
        own = self._unread is not None or self._iterators_have_state
        return own or bool(self.loader and self.loader.has_state)

    def get_state(self) -> Any:
        """The position within this pass."""
        if self._unread is not None:
            return self._unread
        return self.loader.get_state() if self.loader.has_state else self._state_method(0)()

    def between(self) -> Any:
        """What of the passes so far decides the next. It is for `carry`."""
        if self._carried or not (self._same and (self._passed or self.loader.seeds_itself)):
            return self._carried
        return self._state_of_loader(self._left if self._iterator is None else not self.ended)

    def carry(self, between: Any) -> None:
        self._carried = copy.deepcopy(between)

    @property
    def _numbers_passes(self) -> bool:
        # A function calls `set_epoch` itself.
        return is_iterable(self._batches) and self.loader.numbers_passes

    def _state_of_loader(self, left: bool) -> Any:
        if not self.loader.carries_state:
            return None
        return {"state": copy.deepcopy(self.loader.get_state()), "left": left}

    def _load(self, number: int | None) -> None:
        self.leave()
        if not is_iterable(self._batches):
            iterable = self._batches()
            self._same = iterable is self._iterable
            if not self._same:
                self._iterable, self._left, self._passed = iterable, False, False
                self.loader = describe(iterable, self._options)
        if number is not None:
            self.loader.set_epoch(number)
        self.number = number

    def _open(self) -> None:
        with self._watched(self._endless):
            self._iterator, self.ended = self.loader.start(), False
        self._passed, self._iterators_have_state = True, has_state(self._iterator)
        if self.number is None:
            self.number = self.loader.epoch

    def _restart(self, number: int | None) -> None:
        """Passes over what is left of a restored pass."""
        self.loader.start()
        self.loader.end()
        if number is not None:
            self.loader.set_epoch(number)

    def _read(self) -> Any:
        item = next(self._iterator, _END)
        # From the state of a pass that ended, some loaders start the next and some give nothing.
        if item is _END and self._may_be_spent:
            self.loader.end()
            if self.number is not None:
                self.loader.set_epoch(self.number)
            self._open()
            item = next(self._iterator, _END)
        self._may_be_spent, self._unread = False, None
        return item

    def _state_method(self, which: int) -> Any:
        if not has_state(self._iterator):
            raise InputError(
                f"The source, a {type(self._iterable).__name__}, has no state to save or restore. "
                "Use one with get_state and set_state, or with state_dict and load_state_dict."
            )
        return state_method(self._iterator, which)

    @contextmanager
    def _watched(self, could_be_in_thread: bool) -> Iterator[None]:
        before = generators.position() if self.draws is None and could_be_in_thread else None
        yield
        if before and before != generators.position():
            self.draws = True


def _is_watched(options: Options) -> bool:
    """Whether a thread could draw beside a transform, in a run that is meant to repeat."""
    return bool(options.prefetch and options.transform and not options.auto)
