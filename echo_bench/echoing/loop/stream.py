"""The stream: epochs of echoed batches, their counts and their losses."""

import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from echo_bench.echoing.guard import Guard
from echo_bench.echoing.loop.delivery import Delivery
from echo_bench.echoing.loop.epoch import Epoch, Place, Step
from echo_bench.echoing.loop.lengths import Pass, count_batches, turned
from echo_bench.echoing.loop.losses import Losses, as_numbers
from echo_bench.echoing.loop.memories import memory_of
from echo_bench.echoing.loop.source import Describe, Source
from echo_bench.echoing.loop.summary import MEMORISING, Summary, Tally, summarize
from echo_bench.echoing.options import Options
from echo_bench.echoing.pace import Fixed, Pace
from echo_bench.echoing.policy import needs_losses
from echo_bench.echoing.ranks import loader_worker, rank
from echo_bench.errors import InputError

T = TypeVar("T")
_FACTOR_WITHOUT_LOSSES = 4
# The most batches that a trainer takes before it has the first one's loss.
_MOST_UNSCORED = 256
_SAME_VIEWS = (
    "The loader draws random numbers as it makes a batch. If it augments or masks, each repeat "
    "shows the same view, which teaches less. Move that into echo's `augment` or `transform`."
)


class Stream:
    """Echoed batches, and the counts of what was read for them, over all epochs.

    A `for` loop is an epoch. It starts the source again, unless that is an iterator, which goes on
    where it was. Threads run only inside the loop, or from `next` until `close`.

    Attributes:
        uses: How often the last batch was used before, or where they are mixed, each example.
        fresh_examples: The reads that the batches so far needed.
        reads: The examples taken from the source, with those that still wait in a buffer.
        epoch: The number of the epoch that is under way or comes next, from 0.
    """

    _open: Delivery | None = None

    def __init__(self, batches: Any, options: Options, describe: Describe) -> None:
        self.fresh_examples = self.reads = self.epoch = self._yielded = 0
        self.uses: Any = 0
        self._batches, self._options, self._steps = batches, options, options.steps
        self._source, self._describe = Source(batches, options, describe), describe
        self._memory, self._tally = memory_of(options), Tally()
        most = float(options.pace.factor)
        self._guard = Guard(
            most, _FACTOR_WITHOUT_LOSSES if "max_factor" in options.unnamed else most
        )
        self._losses = Losses(self._guard)
        self._records = list(options.records)
        self._paces: list[Pace] = []
        self._counts_before = (0, 0)
        self._pass: Pass = None
        self._place: tuple[Any, ...] = ()
        # The latest batches, each with its index in the epoch and its pass, and the last one that a
        # trainer which fetches ahead has trained on.
        self._given: deque[tuple[Step, int, int]] = deque(maxlen=_MOST_UNSCORED)
        self._trained: tuple[Step, int, int] | None = None
        self._given_at = 0.0
        self._said: set[str] = set()
        # Whether the epoch's number was given, and goes to the source.
        self._numbered = False
        # Whether the next loop takes up an epoch that `next` or a restored state began.
        self._begun = False
        # Whether the last epoch has ended, after which only a new loop starts another.
        self._over = False

    @property
    def pace(self) -> list[str]:
        """What was decided under "auto", by epoch: 1 for a fresh batch and 0 for a repeat."""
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self._end_epoch()

    def close(self) -> None:
        """Ends the epoch that is under way, and frees its threads and all that is kept."""
        self._end_epoch()
        self._memory = memory_of(self._options)

    def set_epoch(self, epoch: int) -> None:
        """Numbers the next epoch, for the shuffle and for the source's own `set_epoch`."""
        if not (self._begun and epoch == self.epoch):
            self._leave_epoch()
        self.epoch, self._numbered = int(epoch), True

    def record_losses(self, losses: Any, index: int | None = None) -> None:
        """Takes the last batch's mean loss, or one for each example, from any device.

        A trainer that fetches ahead gives the batch's `index` in its epoch, or from the last (-1).
        """
        if not (given := list(self._given)):
            raise InputError("No batch has been given yet, so there is none to have a loss.")
        if needs_losses(self._options.policy):
            scores, whole = as_numbers(losses), self._options.whole_batches
            self._memory.record_losses(scores.mean()[None] if whole else scores)
        place = -1 if index is None else index if index < 0 else index - given[-1][1] - 1
        if -len(given) <= place < 0:
            step, _, number = given[place]
            self._losses.record(losses, step.uses, number)
            self._trained = None if index is None else given[place]
        if not self._options.auto and self._guard.overdone:
            self._say_once(MEMORISING)

    def summary(self) -> Summary:
        """What has happened so far. It waits for the losses that are still on the device."""
        self._losses.hand_over(wait=True)
        held = self._memory.rows.bytes_held if self._memory.rows else 0
        return summarize(self._tally, self.fresh_examples, held, self._guard, self._options)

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
        self._given_at = 0.0
        if self._open:
            self._open.pause()

    def _next(self) -> Any:
        if self._yielded == self._steps:
            self._pause()
            self.epoch, self._yielded, self._over, self._trained = self.epoch + 1, 0, True, None
            raise StopIteration
        asked_at, tally = time.perf_counter(), self._tally
        if not (each := self._closing_on_error(self._open.next if self._open else self._first)):
            self._source_ended()
            raise StopIteration
        (batch, step), now = each, time.perf_counter()
        tally.steps, tally.examples = tally.steps + 1, tally.examples + step.size
        tally.seconds += now - (self._given_at or asked_at)
        tally.waited += now - asked_at
        if step.starts_pass and self._has_seen_all(tally.reads_before_pass):
            tally.passes, tally.reads_before_pass = tally.passes + 1, self.reads
        self._given.append((step, self._yielded, tally.passes))
        self._yielded, self.uses, self._given_at = self._yielded + 1, step.uses, now
        self.fresh_examples = self._counts_before[0] + step.fresh_examples
        self.reads = self._counts_before[1] + step.reads
        self._place = step.place
        if self._source.loader.augments and tally.examples > self.fresh_examples:
            self._say_once(_SAME_VIEWS)
        return batch

    def _has_seen_all(self, reads_before: int) -> bool:
        """Epochs that are cut short go on showing new data, if the loader shuffles."""
        known = self._source.loader.shuffles and self._source.loader.count_examples()
        return not known or self.reads - reads_before >= known[0] - known[1]

    def _first(self) -> tuple[Any, Step] | None:
        self._start()
        return self._open.next() if self._open else None

    def _say_once(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            warnings.warn(note, stacklevel=3)

    def _source_ended(self) -> None:
        self.fresh_examples, self.reads, self._pass = self._final_counts()
        yielded, self._over = self._yielded, True
        self._end_epoch()
        if self._steps:
            raise InputError(
                f"The source ended after {yielded} of {self._steps} steps. To have it "
                "started again, give a loader, or the function that makes the iterator."
            )
        self.epoch, self._yielded = self.epoch + 1, 0
        self._check_equal_lengths()

    def _final_counts(self) -> tuple[int, int, Pass]:
        """Once an epoch has ended, all its reads were needed."""
        assert self._open
        epoch = self._open.epoch
        reads = self._counts_before[1] + epoch.examples
        found = (epoch.examples, epoch.first_size, epoch.rows) if epoch.examples else None
        return max(reads, self.reads), max(reads, self.reads), self._pass or found

    def _is_at_end(self) -> bool:
        """Whether the last batch was its epoch's last. To know that, it may echo the next."""
        if self._steps or needs_losses(self._options.policy):
            return self._yielded == self._length()
        return bool(
            self._open and self._yielded and not self._closing_on_error(self._open.has_next)
        )

    def _length(self) -> int | None:
        return self._steps or count_batches(self._source.loader, self._pass, self._options)

    def _closing_on_error(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except BaseException:
            self.close()
            raise

    def _check_equal_lengths(self) -> None:
        if self._options.auto and not (self._steps or loader_worker()) and (ranks := rank()[1]) > 1:
            raise InputError(
                f'Under "auto" each of the {ranks} ranks would end an epoch at another step, and '
                "the job would hang. Give `steps`, the batches of an epoch on each rank."
            )

    def _start(self) -> None:
        self._source.start(self.epoch if self._numbered else None)
        if self._source.loader.count_batches():
            self._check_equal_lengths()
        self._yielded = self._yielded if self._steps else 0
        self._open_epoch(Place(self._source.mark()))

    def _open_epoch(
        self, place: Place, order: Any = None, buffer: Any = None, skip: int = 0
    ) -> None:
        """`order` is a saved epoch's number, and the period and turn of its pace."""
        options, index, buffer = self._options, len(self._paces), buffer or {}
        number, *turn = order or [self.epoch if self._numbered else index]
        pace = options.pace.start("".join(self._records[index : index + 1]), self._guard)
        if isinstance(pace, Fixed) and (turn or buffer):
            pace = Fixed(pace.factor, *turn)
        elif isinstance(pace, Fixed):
            pace = turned(pace, number, self._source.loader, self._pass, options)
        self._paces.append(pace)
        self._counts_before, self._place = (self.fresh_examples, self.reads), tuple(place)
        epoch = Epoch(self._source, options, self._memory, number, pace, place, buffer.get("epoch"))
        waiting = ((batch, Step(*step)) for batch, step in buffer.get("queued", ()))
        self._open = Delivery(epoch, skip, self._source, options, waiting)

    def _leave_epoch(self) -> None:
        self._begun = False
        if self._source.is_iterator and self._yielded != self._steps:
            return
        self.epoch, self._yielded = self.epoch + bool(self._yielded), 0
        if not self._steps:
            self._end_epoch()

    def _end_epoch(self) -> None:
        self._begun, self._trained = False, None
        delivery, self._open = self._open, None
        if delivery:
            delivery.close()
