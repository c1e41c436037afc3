"""The user's source, pass after pass: starting it again, numbering its passes, and its marks."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from echo_bench.echoing import generators
from echo_bench.echoing.loader import Loader, has_state, is_iterable, state_method
from echo_bench.echoing.options import Options

END = object()
# A source's state may be costly to get, so a resume reads up to this many batches again.
_BATCHES_BETWEEN_MARKS = 8
_NO_STATE = (
    "The source has no state, so echo goes on {} of a new pass. Unless that pass has the order of "
    "the saved one, some examples come twice and others not at all. Use a source with a state."
)

Describe = Callable[[Any, Options], Loader]
# A place in a pass: the pass's number, and the batches before it (`index`). It has the source's
# `state` there, or else what decided the pass: `before`, from `between`, and the loader's `order`.
Mark = dict[str, Any]


class Source:
    """Reads the batches of one pass after another.

    Attributes:
        loader: That of the latest pass. A function has none before its first.
        number: What `set_epoch` was given for this pass, by anyone.
        index: The batches of this pass so far.
        start_draws: Whether starting a later pass of an epoch draws from the shared generators.
    """

    def __init__(self, batches: Any, options: Options, describe: Describe) -> None:
        self.is_iterator = isinstance(batches, Iterator)
        self.loader: Any = describe(batches, options) if is_iterable(batches) else None
        self.ended, self.index, self.start_draws = True, 0, False
        self.number: int | None = None
        self._batches, self._options, self._describe = batches, options, describe
        self._endless = options.steps is not None and not self.is_iterator
        self._iterable = batches
        self._iterator: Any = None
        # Whether the next pass is known to have the same loader, and whether this one was left.
        self._same, self._left = is_iterable(batches), False
        # A restored state of the last pass, and of this one until a batch is read.
        self._carried: Any = None
        self._unread: Any = None
        self._before: Any = None
        # Whether this loader has started a pass, and whether `start` was given a number.
        self._passed = self._numbered = self._may_be_spent = False

    def read(self) -> tuple[Any, Mark | None]:
        """The pass's next batch or `END`, and now and then the mark in front of it."""
        if self.ended:
            return END, None
        mark = None
        if self.index % _BATCHES_BETWEEN_MARKS == 0:
            # A source that cannot give its state now still gives its batches.
            with suppress(Exception):
                mark = self.mark()
        item = next(self._iterator, END)
        # From the state of a pass that ended, some loaders start the next and some give nothing.
        if item is END and self._may_be_spent:
            self._pass_over()
            self._open()
            item = next(self._iterator, END)
        self._may_be_spent, self._unread, self.ended = False, None, item is END
        self.index += not self.ended
        return item if self.ended else self.loader.as_batch(item), mark

    def start(self, number: int | None, index: int = 0) -> None:
        """Starts a pass, after `index` batches. A `number` goes to the loader's `set_epoch`."""
        self._load(number)
        self._begin(number, index, None)

    def _begin(self, number: int | None, index: int, order: Any) -> None:
        carried, self._carried, self._numbered = self._carried, None, number is not None
        self._may_be_spent = bool(carried) and self.loader.carries_state
        if self._may_be_spent:
            self.loader.set_state(carried["state"])
            if carried["left"]:
                self.loader.start()
                self._pass_over()
        first = not (carried or self._passed)
        self._before = carried or (None if first else self._state_of_loader(self._left))
        self.index = self.loader.go_to(index, order)
        self._open()
        # Before its first pass a loader may have no state, and some have none before a batch.
        with suppress(Exception):
            self._before = self._state_of_loader(False) if first else self._before
        while self.index < index and self.read()[0] is not END:
            pass
        if self.ended and 0 < self.index < index and self._endless:
            self.start(self._next_number(), index - self.index)

    def restart(self) -> bool:
        """Under `steps`, starts the next pass, unless this one had nothing."""
        if again := self._endless and self.index > 0:
            self.start(self._next_number())
        return again

    def resume(self, mark: Mark, numbered: bool) -> None:
        number, state, index = mark["pass"], mark.get("state"), mark["index"]
        if mark.get("ended"):
            self._load(number)
            self._carried = {"state": state, "left": False} if self._same and state else None
            self.index = index
        elif state is None:
            self._carried = copy.deepcopy(mark.get("before")) or self._carried
            self._load(number)
            if index and not self.loader.repeats_order:
                index = 0 if self._endless else index
                warnings.warn(_NO_STATE.format(f"after {index:,} batches"), stacklevel=1)
            self._begin(number, index, mark.get("order"))
        else:
            self._load(number)
            # A loader takes its state before it starts, and an iterator afterwards.
            if self.loader.has_state:
                self.loader.set_state(copy.deepcopy(state))
            self._open()
            if not self.loader.has_state:
                state_method(self._iterator, 1)(copy.deepcopy(state))
            self._unread, self.index = mark, index
        self._numbered = numbered

    def leave(self) -> None:
        """Ends the pass, and frees what reads it."""
        if self._iterator is not None:
            self._left = not self.ended
            self.loader.end()
        self._iterator = self._unread = None
        self.ended = True

    def mark(self) -> Mark:
        """The present place."""
        if self._unread:
            return self._unread
        mark = {"pass": self.number, "index": self.index, "ended": self.ended}
        if self.index and self.loader.has_state and self._iterator is not None:
            return mark | {"state": copy.deepcopy(self.loader.get_state())}
        if self.index and has_state(self._iterator):
            return mark | {"state": copy.deepcopy(state_method(self._iterator, 0)())}
        if self._carried:
            return mark | {"state": self._carried["state"]}
        return mark | {"before": self._before, "order": self.loader.order}

    def between(self) -> Any:
        """What of the passes so far decides the next. It is for `carry`."""
        if self._carried or not (self._same and (self._passed or self.loader.seeds_itself)):
            return self._carried
        return self._state_of_loader(self._left if self._iterator is None else not self.ended)

    def carry(self, between: Any) -> None:
        self._carried = copy.deepcopy(between)

    def _next_number(self) -> int | None:
        # A function calls `set_epoch` itself.
        numbered = self._numbered or (is_iterable(self._batches) and self.loader.numbers_passes)
        return (self.number or 0) + 1 if numbered else None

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
                self.loader = self._describe(iterable, self._options)
        if number is not None:
            self.loader.set_epoch(number)
        self.number = number

    def _open(self) -> None:
        before = generators.position() if self._endless and not self._passed else None
        self._iterator, self.ended, self._passed = self.loader.start(), False, True
        self.start_draws |= bool(before) and before != generators.position()
        if self.number is None:
            self.number = self.loader.epoch

    def _pass_over(self) -> None:
        """Ends a restored pass."""
        self.loader.end()
        if self.number is not None:
            self.loader.set_epoch(self.number)
