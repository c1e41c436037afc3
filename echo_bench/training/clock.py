"""The training clock."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_SLEEP = 0.1
# The clock's seconds when it was started, and the time then.
_Ticking = tuple[float, float]


class Clock:
    """Counts where a cohort's time goes.

    Attributes:
        seconds: The time spent training, which is waiting for input and stepping.
        evaluation_seconds: The time spent evaluating.
        elapsed_seconds: All time up to the last `lap`, with checkpoints and bookkeeping.
    """

    def __init__(
        self,
        seconds: float = 0.0,
        input_wait_seconds: float = 0.0,
        evaluation_seconds: float = 0.0,
        elapsed_seconds: float = 0.0,
    ) -> None:
        self.seconds = seconds
        self.input_wait_seconds = input_wait_seconds
        self.evaluation_seconds = evaluation_seconds
        self.elapsed_seconds = elapsed_seconds
        self._lap_start = time.perf_counter()
        self._running = threading.Event()
        self._released = False
        self._ticking: _Ticking | None = None
        self._under_way: Counter[tuple[str, _Ticking | None]] = Counter()
        self._changed = threading.Condition()

    def readings(self) -> dict[str, float]:
        return {name: x for name, x in vars(self).items() if name.endswith("seconds")}

    def lap(self, counted: bool = True) -> None:
        """Adds the time since the last lap to the elapsed time."""
        start, self._lap_start = self._lap_start, time.perf_counter()
        self.elapsed_seconds += counted * (self._lap_start - start)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.counting("seconds"):
            with self._changed:
                self._ticking = self.seconds, time.perf_counter()
                self._released = False
                self._running.set()
                self._changed.notify_all()
            try:
                yield
            finally:
                self._running.clear()

    @contextmanager
    def counting(self, reading: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            setattr(self, reading, getattr(self, reading) + time.perf_counter() - start)

    @contextmanager
    def on_clock(self, stage: str = "read") -> Iterator[None]:
        """Keeps a read on the clock, or readers would catch up during evaluation.

        The read starts only while the clock runs. If the clock stops meanwhile, its result is
        held back until as much time has passed on the clock as the read took. Until then the
        stage starts no other read, which would find a shared link free when it should be busy.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._may_start(stage))
            ticking = self._ticking
            self._under_way[stage, ticking] += 1
        try:
            yield
            self._hold_back(ticking)
        finally:
            with self._changed:
                self._under_way -= Counter([(stage, ticking)])
                self._changed.notify_all()

    def _may_start(self, stage: str) -> bool:
        earlier = any(x == stage and since != self._ticking for x, since in self._under_way)
        return self._released or (self._running.is_set() and not earlier)

    def _hold_back(self, ticking: _Ticking | None) -> None:
        if ticking and (self._ticking is not ticking or not self._running.is_set()):
            due = _reading(ticking)
            while self._running.wait() and not self._released:
                if (left := due - _reading(self._ticking or ticking)) <= 0:
                    return
                time.sleep(min(left, _LONGEST_SLEEP))

    def release(self) -> None:
        """Lets readers go on although the clock is not running."""
        with self._changed:
            self._released = True
            self._running.set()
            self._changed.notify_all()


def _reading(ticking: _Ticking) -> float:
    """What the clock would show now, had it run on since it was started."""
    return ticking[0] + time.perf_counter() - ticking[1]
