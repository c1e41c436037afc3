"""The training clock."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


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

    def readings(self) -> dict[str, float]:
        return {name: x for name, x in vars(self).items() if name.endswith("seconds")}

    def lap(self, counted: bool = True) -> None:
        """Adds the time since the last lap to the elapsed time."""
        start, self._lap_start = self._lap_start, time.perf_counter()
        self.elapsed_seconds += counted * (self._lap_start - start)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.counting("seconds"):
            self._running.set()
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

    def wait_until_running(self) -> None:
        """Readers call this, or they would catch up during evaluation and hide their slowness."""
        self._running.wait()

    def release(self) -> None:
        """Lets readers go on although the clock is not running."""
        self._running.set()
