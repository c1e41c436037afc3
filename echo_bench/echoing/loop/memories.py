"""What `echo` keeps under each kind of policy, and for how long."""

import math
import sys
import warnings
from typing import Any

import numpy as np

from echo_bench.echoing.buffer import Feed
from echo_bench.echoing.copying import copied
from echo_bench.echoing.driver import Driver
from echo_bench.echoing.loader import Loader
from echo_bench.echoing.loop.levels import KEPT_BYTES, Level, level_of
from echo_bench.echoing.loop.rows import Rows, most_bytes, rows_that_fit
from echo_bench.echoing.memory import check_buffer_fits
from echo_bench.echoing.options import Options
from echo_bench.echoing.pace import Pace
from echo_bench.echoing.paced import PacedPlan, plan_of
from echo_bench.echoing.plan import Move, Plan, Seed
from echo_bench.echoing.policy import Stage, check_size, forgets_oldest, needs_losses, sized_by

# Under "auto", `fair` keeps this many batches, and so many more for each repeat that it has made.
_LEAST_KEPT, _KEPT_FOR_A_REPEAT = 4, 8
_MOST_KEPT_BATCHES = 1 << 20


def memory_of(options: Options, saved: dict[str, Any] | None = None) -> "Buffered":
    kind = {"buffer_size": Buffered, "memory": Remembered}[sized_by(options.policy)]
    return (Latest if forgets_oldest(options.policy) else kind)(options, saved)


class Buffered:
    """A buffer, which each epoch fills and empties. It starts from a `saved` state, if any.

    Attributes:
        ahead: The batches that are read ahead of it.
        catches_up: Whether it can go on in the middle of an epoch with nothing saved.
    """

    level: Level
    rows: Any = None
    ahead, catches_up = 8, False

    def __init__(self, options: Options, saved: dict[str, Any] | None) -> None:
        self._options, self._saved = options, saved

    def open(self, first: Any, loader: Loader, seed: Seed, pace: Pace, moves: int | None) -> Driver:
        """For an epoch with this `first` batch, or for the saved one after so many `moves`."""
        options, saved = self._options, self._take_up(first, loader)

        def plan_for(size: int) -> Plan:
            check_size(options.policy, pace, "buffer_size", size, self.level.rows)
            return plan_of(options.policy, Stage(self.level.rows, size, seed, pace))

        plan = plan_for(size := saved.get("size", options.buffer_rows))
        if not (saved or options.rule) and (options.memory or not options.buffer_size):
            fit = rows_that_fit(options, self.level)
            while plan.capacity > fit and size > 1:
                plan = plan_for(size := max(size * fit // plan.capacity, 1))
        self._check_fits(plan.capacity, f"buffer_size={size}", "buffer")
        self.rows = Rows(plan.capacity, self.level, options, saved)
        self._uses = saved.get("uses", np.zeros(plan.capacity, np.int32))
        self._size, self._pace = size, pace
        return Driver(plan, moves or 0)

    def fresh_examples(self, before: int, index: int, size: int, used: int) -> int:
        return self._pace.fresh_examples(before, index, size, used)

    def used(self, move: Move, passes: list[int]) -> np.ndarray:
        """Each row's earlier uses. `passes` are the epoch's reads at which one has just begun."""
        # The copies of a read are shuffled, so their numbers do not tell which came first.
        self._uses[move.fill] = 0
        uses = self._uses.take(move.rows)
        np.add.at(self._uses, move.rows, np.int32(1))
        self._check_bytes()
        return uses

    def record_losses(self, losses: np.ndarray | None) -> None:
        """For a policy that needs them. None means that the last batch is not trained on."""

    def catch_up(self, feed: Feed, count: int, moves: int, fresh: int) -> None:
        raise NotImplementedError("Its places have no moves.")

    def end_epoch(self) -> None:
        self._saved = self.rows = self._first = None
        vars(self).pop("level", None)

    def get_state(self, within_epoch: bool) -> dict[str, Any] | None:
        if not (self.rows and within_epoch):
            return self._saved
        return self.rows.get_state() | {
            "first": self._first,
            "size": self._size,
            "uses": self._uses,
        }

    def _take_up(self, first: Any, loader: Loader) -> dict[str, Any]:
        """The saved state, if any. Its first batch, or else this one, gives the level."""
        saved, self._saved = self._saved or {}, None
        self._first = saved["first"] if saved else copied(first)
        self.level = level_of(self._first, loader.structure, self._options)
        return saved

    def _check_fits(self, rows: int, setting: str, kind: str) -> None:
        if not self._options.spill:
            check_buffer_fits(rows, self.level.row_bytes, setting, kind=kind)

    def _check_bytes(self) -> None:
        memory = self._options.memory
        if isinstance(memory, str) and self.rows.bytes_held > 1.1 * self.rows.most_bytes:
            self.rows.most_bytes = math.inf
            note = f"Later examples are larger than the first, so echo holds more than {memory}"
            warnings.warn(f'{note}. Only policy="fair" can forget to make room.', stacklevel=1)


class Remembered(Buffered):
    """A memory that outlives the epoch."""

    _plan: PacedPlan

    def open(self, first: Any, loader: Loader, seed: Seed, pace: Pace, moves: int | None) -> Driver:
        if self.rows and not self.level.fits(first):
            self.rows = None
        if self.rows or self._start(self._take_up(first, loader), pace, moves is not None):
            self._epochs.append(self._progress())
            self._plan.start_epoch(pace)
        driver = Driver(self._plan)
        driver.moves = moves or 0
        return driver

    def fresh_examples(self, before: int, index: int, size: int, used: int) -> int:
        if self._options.untouched:
            return sys.maxsize
        return self._plan.fresh * self.level.batch_size // self.level.rows

    def used(self, move: Move, passes: list[int]) -> np.ndarray:
        self._check_bytes()
        return move.uses

    def record_losses(self, losses: np.ndarray | None) -> None:
        if self.rows and losses is None:
            self._plan.policy.skip_losses()
        elif self.rows and losses is not None:
            self._plan.policy.record_losses(losses)

    def end_epoch(self) -> None:
        if self.rows:
            self._plan.available = int

    def get_state(self, within_epoch: bool) -> dict[str, Any] | None:
        if not self.rows:
            return self._saved
        sizes = {"first": self._first, "size": self._plan.capacity}
        return self.rows.get_state() | sizes | self._state_of_plan()

    def _state_of_plan(self) -> dict[str, Any]:
        """A plan that needs no losses follows from each epoch's moves, reads and pace."""
        plan = self._plan.get_state() if needs_losses(self._options.policy) else None
        return {"epochs": [*self._epochs, self._progress()], "plan": plan}

    def _progress(self) -> tuple[int, int, str]:
        return self._plan.moves, self._plan.fresh, self._plan.pace.record

    def _capacity(self) -> int:
        rows = rows_that_fit(self._options, self.level)
        self._check_fits(rows, f"memory={self._options.memory!r}", "memory")
        return rows

    def _start(self, saved: dict[str, Any], pace: Pace, within_epoch: bool) -> bool:
        """Makes the rows and the plan, and says whether the plan is at the end of an epoch."""
        options, level = self._options, self.level
        rows = Rows(saved.get("size") or self._capacity(), level, options, saved, not saved)
        plan = plan_of(options.policy, Stage(level.rows, rows.capacity, options.seed, pace))
        assert isinstance(plan, PacedPlan)
        self.rows, self._plan, self._epochs = rows, plan, list(saved.get("epochs", ())[:-1])
        for number, (moves, reads, record) in enumerate(saved.get("epochs", ())):
            goes_on = within_epoch and number == len(self._epochs)
            plan.start_epoch(pace if goes_on else pace.start(record))
            plan.available = lambda count, reads=reads: min(count, reads - plan.fresh)  # type: ignore[misc]
            for _ in range(0 if saved["plan"] else moves):
                next(plan)
        if saved.get("plan"):
            plan.set_state(saved["plan"])
        return bool(saved) and not within_epoch


class Latest(Remembered):
    """The latest reads: at most one pass, what fits, and what "auto" has had a use for."""

    ahead = 2
    # The reads at which the last two passes began, and the first that is still in its row.
    _passes: list[int]
    _forgotten: int

    def __init__(self, options: Options, saved: dict[str, Any] | None) -> None:
        super().__init__(options, saved)
        self.catches_up = options.untouched or not options.whole_batches
        # Mixed examples with a `memory` in examples give the same batches in every version.
        counted = isinstance(options.memory, int) and not options.whole_batches
        self._keeps_all = bool(options.rule) or counted

    def used(self, move: Move, passes: list[int]) -> np.ndarray:
        if not len(move.fill):
            self._repeats += 1
            return move.uses
        plan, rows, batch = self._plan, self.rows, self.level.rows
        for start in passes:
            start = start if self.catches_up else plan.fresh - 1
            self._passes = [self._passes[1], plan.taken - plan.fresh + start]
        last, this = self._passes
        oldest = plan.stage.oldest
        if not self._keeps_all:
            wanted = (_LEAST_KEPT + _KEPT_FOR_A_REPEAT * self._repeats) * batch
            unwanted = plan.taken - wanted if self._options.auto else 0
            oldest = max(oldest, min(last + plan.taken - this, this), unwanted)
        self._forget_before(oldest)
        if self.level.disk_full:
            self.level.disk_full, rows.most_bytes = (
                False,
                min(rows.most_bytes, rows.bytes_held * 3 // 4),
            )
            note = f"The disk of spill={self._options.spill} is full, so echo remembers less"
            warnings.warn(note + ".", stacklevel=1)
        while rows.bytes_held > rows.most_bytes and plan.stage.oldest < plan.taken - batch:
            self._forget_before(max(plan.stage.oldest, plan.taken - plan.capacity) + batch)
        return move.uses

    def catch_up(self, feed: Feed, count: int, moves: int, fresh: int) -> None:
        """Remembers the next `count` reads, which were used before, and goes on after `moves`."""
        while size := feed.available(min(count, self.level.rows)):
            self.rows.fill((move := self._plan.remember(size)).fill, feed)
            self.used(move, [])
            count -= size
        self._plan.go_to(moves, fresh - count)

    def _forget_before(self, read: int) -> None:
        plan, stage = self._plan, self._plan.stage
        if (read := min(read, plan.taken - self.level.rows)) > self._forgotten:
            first = max(self._forgotten, plan.taken - plan.capacity)
            self.rows.forget(np.arange(first, read) % plan.capacity)
            stage.oldest = self._forgotten = read

    def _state_of_plan(self) -> dict[str, Any]:
        window = [self._plan.stage.oldest, self._repeats, *self._passes]
        return {"epochs": [self._progress()], "plan": self._plan.get_state(), "window": window}

    def _capacity(self) -> int:
        rows = super()._capacity()
        if self._options.untouched and not isinstance(self._options.memory, int):
            # Later batches may be smaller than the first.
            return min(most_bytes(self._options) // KEPT_BYTES, _MOST_KEPT_BATCHES)
        return rows

    def _start(self, saved: dict[str, Any], pace: Pace, within_epoch: bool) -> bool:
        ended = super()._start(saved, pace, within_epoch)
        self._plan.stage.oldest, self._repeats, *self._passes = saved.get("window", [0] * 4)
        self._forgotten = self._plan.stage.oldest
        return ended
