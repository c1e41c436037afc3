"""What `echo` returns: epochs of echoed batches, their counts, and their state."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from echo_bench.echoing.adapters.layout import as_array
from echo_bench.echoing.adapters.source import Source
from echo_bench.echoing.loop import states
from echo_bench.echoing.loop.delivery import Counted
from echo_bench.echoing.loop.epoch import Epoch
from echo_bench.echoing.loop.lengths import count_batches, turned
from echo_bench.echoing.loop.options import Options
from echo_bench.echoing.loop.ranks import check_equal_lengths, rank
from echo_bench.echoing.loop.remembered import Remembered
from echo_bench.echoing.pace import Fixed, Pace
from echo_bench.echoing.policy import needs_losses
from echo_bench.errors import InputError

T = TypeVar("T")


class EchoStream:
    """Echoed batches, and the counts of what was read for them, over all epochs.

    A `for` loop is an epoch. It starts the source again, unless that is an iterator, which goes on
    where it was. Threads run only inside the loop, or from `next` until `close`.

    Attributes:
        fresh_examples: The reads that the batches so far needed: their examples over the factor.
        reads: The examples taken from the source, with those that still wait in the buffer.
        epoch: The number of the epoch that is under way or comes next, from 0.
    """

    def __init__(self, batches: Any, options: Options) -> None:
        self.fresh_examples = self.reads = self.epoch = 0
        self._batches, self._options, self._steps = batches, options, options.steps
        self._source = Source(batches, options)
        self._records = list(options.pace)
        self._paces: list[Pace] = []
        self._counts_before = (0, 0)
        self._yielded = 0
        # The examples of a pass and of its first batch, as an epoch found them.
        self._examples: tuple[int, int] | None = None
        # Whether the epoch's number was given, and goes to the source.
        self._numbered = False
        # Whether the next loop takes up an epoch that `next` or a restored state began.
        self._begun = False
        # Whether the last epoch has ended, after which only a new loop starts another.
        self._over = False
        # At most one epoch, in a container that the finalizer can hold without holding `self`.
        self._open: deque[Epoch] = deque()
        self._remembered = self._new_memory()
        weakref.finalize(self, _close, self._open).atexit = False

    @property
    def pace(self) -> list[str]:
        """What timing decided under "auto", by epoch: 1 for a fresh batch and 0 for a repeat."""
        return [pace.record for pace in self._paces]

    def __iter__(self) -> Iterator[Any]:
        if not self._begun:
            self._leave_epoch()
        self._over = False
        return self._loop()

    def __next__(self) -> Any:
        if self._over:
            raise StopIteration
        self._begun = True
        try:
            return self._next()
        except BaseException:
            self._begun = False
            raise

    def __len__(self) -> int:
        if (count := self._length()) is None:
            raise TypeError("This stream's length is not known before it ends. Give `steps`.")
        return count

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> "EchoStream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the epoch that is under way, and frees its threads, its buffer and its memory."""
        self._end_epoch()
        self._remembered = self._new_memory()

    def set_epoch(self, epoch: int) -> None:
        """Numbers the next epoch, for the shuffle and for the source's own `set_epoch`."""
        if not (self._begun and epoch == self.epoch):
            self._leave_epoch()
        self.epoch, self._numbered = int(epoch), True

    def record_losses(self, losses: Any) -> None:
        """Tells a policy that needs losses those of the last batch, one for each example."""
        plan = self._remembered and self._remembered.plan
        if plan and plan.policy.needs_losses:
            scores = np.asarray(as_array(losses.float() if hasattr(losses, "float") else losses))
            plan.policy.record_losses(
                scores.mean()[None] if self._options.whole_batches else scores
            )

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch. After an epoch's last, it is the next one's start."""
        ended, wanted = self._is_at_end(), self._options.save_buffer
        self._pause()
        position = self._position(ended)
        if wanted is None:
            wanted = self._source.has_state and rank()[1] == 1
        within = bool(self._open) and not (ended and not self._steps)
        if wanted:
            whole = self._whole_state(position, within)
            position |= {"rank": rank()[0], "buffer": states.as_bytes(whole)}
        return position | {"restart": self._restart_point(within)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from `state_dict` of a stream with the same source and arguments."""
        if isinstance(state, dict) and "restart" not in state:
            return self.set_state(state)
        states.check_settings(state, self._options)
        if (whole := states.own_buffer(state)) is not None:
            return self.set_state(whole)
        self._restore(state, None)
        restart = state["restart"]
        if restart and self._steps:
            self._source.resume(restart["source"], state["pass"], state["numbered"])
            self._open_epoch()
        elif restart:
            self._paces.pop()
            self.fresh_examples, self.reads = self._counts_before
            self._source.carry(restart["source"])
            self._source.start(state["pass"])
            self._open_epoch(skip=self._yielded)
        return None

    def get_state(self) -> dict[str, Any]:
        """Like `state_dict` with the buffer, but an epoch's last batch does not end the epoch."""
        if not self._open and (not self._paces or self._source.is_iterator):
            self._start()
            self._begun = True
        self._pause()
        return self._whole_state(self._position(False), bool(self._open))

    def set_state(self, state: dict[str, Any]) -> None:
        """Goes on from `get_state` of a stream with the same source and arguments."""
        states.check_settings(state, self._options)
        state = states.upgraded(state)
        self._restore(state, state.get("memory"))
        if saved := state["epoch"]:
            self._paces.pop()
            self._source.resume(saved["source"], state["pass"], state["numbered"], saved["ended"])
            self._source.before = state["before"]
            self._open_epoch(saved, state["shuffle"])
            self._counts_before = tuple(state["counts"][2:4])

    def _loop(self) -> Iterator[Any]:
        # Trainers call `iter` more than once, so only a loop that runs takes up a restored epoch.
        may_be_empty, self._begun = self._begun or not self.reads, False
        try:
            while True:
                batch, may_be_empty = self._next(), True
                yield batch
        except StopIteration:
            if not may_be_empty:
                raise InputError(
                    "The source gave nothing in this epoch. An iterator, such as a generator, "
                    "lasts for one pass: give a loader, or the function that makes the iterator."
                ) from None
        finally:
            self._pause()

    def _pause(self) -> None:
        for epoch in self._open:
            epoch.pause()

    def _next(self) -> Any:
        if self._yielded == self._steps:
            self._pause()
            self.epoch, self._yielded, self._over = self.epoch + 1, 0, True
            raise StopIteration
        if (each := self._closing_on_error(self._next_counted)) is None:
            self._source_ended()
            raise StopIteration
        self._yielded += 1
        self.fresh_examples = self._counts_before[0] + each.fresh_examples
        self.reads = self._counts_before[1] + each.reads
        return each.batch

    def _next_counted(self) -> Counted | None:
        if not self._open:
            self._start()
        return next(self._open[0].batches, None)

    def _source_ended(self) -> None:
        self.fresh_examples, self.reads, self._examples = self._final_counts()
        yielded, self._over = self._yielded, True
        self._end_epoch()
        if self._steps:
            raise InputError(
                f"The source ended after {yielded} of {self._steps} steps. To have it "
                "started again, give a loader, or the function that makes the iterator."
            )
        self.epoch, self._yielded = self.epoch + 1, 0
        check_equal_lengths(self._options)

    def _final_counts(self) -> tuple[int, int, tuple[int, int] | None]:
        """Once an epoch has ended, all its reads were needed."""
        examples = self._open[0].examples
        reads = self._counts_before[1] + examples[0]
        return reads, reads, self._examples or (examples if examples[0] else None)

    def _is_at_end(self) -> bool:
        """Whether the last batch was its epoch's last. To know that, it may echo the next."""
        if self._steps or needs_losses(self._options.arm.policy):
            return self._yielded == self._length()
        under_way = bool(self._open and self._yielded)
        return under_way and not self._closing_on_error(self._open[0].has_next)

    def _length(self) -> int | None:
        return self._steps or count_batches(self._source.loader, self._examples, self._options)

    def _closing_on_error(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        self._source.start(self.epoch if self._numbered else None)
        if self._source.loader.count_batches():
            check_equal_lengths(self._options)
        self._yielded = self._yielded if self._steps else 0
        self._open_epoch()

    def _open_epoch(self, state: Any = None, shuffle: Any = None, skip: int = 0) -> None:
        """`shuffle` is a saved epoch's number, and the period and turn of its pace."""
        options, index = self._options, len(self._paces)
        number = shuffle[0] if shuffle else self.epoch if self._numbered else index
        pace = options.arm.pace.start(*self._records[index : index + 1])
        if isinstance(pace, Fixed) and shuffle:
            pace = Fixed(pace.factor, *shuffle[1:])
        elif isinstance(pace, Fixed):
            pace = turned(pace, number, self._source.loader, self._examples, options)
        self._paces.append(pace)
        self._counts_before = (self.fresh_examples, self.reads)
        self._open.append(Epoch(self._source, options, number, pace, self._remembered, state, skip))

    def _leave_epoch(self) -> None:
        self._begun = False
        if self._source.is_iterator and self._yielded != self._steps:
            return
        self.epoch, self._yielded = self.epoch + bool(self._yielded), 0
        if not self._steps:
            self._end_epoch()

    def _end_epoch(self) -> None:
        self._begun = False
        _close(self._open)

    def _new_memory(self, saved: Any = None) -> Remembered | None:
        x = self._options
        return None if x.arm.has_buffer else Remembered(x.arm, x.seed, x.memory, x.spill, saved)

    def _position(self, ended: bool) -> dict[str, Any]:
        """What every state holds. Users keep them in their checkpoints, so the keys stay."""
        fresh, reads, examples = self.fresh_examples, self.reads, self._examples
        closes = ended and not self._steps and bool(self._open)
        if closes:
            fresh, reads, examples = self._final_counts()
        return {
            "settings": str(self._options),
            "collated": self._options.collated,
            "number": self.epoch + ended,
            "numbered": self._numbered,
            "pass": self._source.number,
            "pace": self.pace,
            "counts": (fresh, reads, *self._counts_before, 0 if ended else self._yielded),
            "examples": examples,
            "between": self._source.between() if closes or not self._open else None,
        }

    def _whole_state(self, position: dict[str, Any], within: bool) -> dict[str, Any]:
        state = position | {"epoch": None}
        if within:
            epoch = self._open[0]
            turn = (epoch.pace.period, epoch.pace.turn) if isinstance(epoch.pace, Fixed) else ()
            state |= {"epoch": epoch.get_state(), "shuffle": (epoch.number, *turn)}
            state["before"] = self._source.before
        return state | ({"memory": self._remembered.get_state()} if self._remembered else {})

    def _restart_point(self, within: bool) -> dict[str, Any] | None:
        """Where to read from if the buffer is lost: the epoch's start, or with `steps`, here."""
        if not within:
            return None
        if not self._steps:
            return {"source": self._source.before}
        return {"source": self._source.get_state()} if self._source.has_state else None

    def _restore(self, state: dict[str, Any], memory: Any) -> None:
        self.close()
        if state["collated"] != self._options.collated:
            self._options = replace(self._options, collated=state["collated"])
            self._source = Source(self._batches, self._options)
        self._source.carry(state["between"])
        self._remembered = self._new_memory(memory)
        self._records[: len(state["pace"])] = state["pace"]
        self._paces = list(map(self._options.arm.pace.start, state["pace"]))
        self.fresh_examples, self.reads, fresh, reads, self._yielded = state["counts"]
        self._counts_before, self._examples = (fresh, reads), state["examples"]
        self.epoch, self._numbered = state["number"], state["numbered"]
        self._begun, self._over = self._yielded != self._steps, False


def _close(epochs: deque[Epoch]) -> None:
    while epochs:
        epochs.pop().close()
