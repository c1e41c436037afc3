"""The training clock."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Counts the seconds spent training, and the part of them spent waiting for input."""

    def __init__(self, seconds: float = 0.0, input_wait_seconds: float = 0.0) -> None:
        self.seconds = seconds
        self.input_wait_seconds = input_wait_seconds
        self._running = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        start = time.perf_counter()
        self._running.set()
        try:
            yield
        finally:
            self._running.clear()
            self.seconds += time.perf_counter() - start

    @contextmanager
    def waiting_for_input(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.input_wait_seconds += time.perf_counter() - start

    def wait_until_running(self) -> None:
        """Readers call this, or they would catch up during evaluation and hide their slowness."""
        self._running.wait()

    def release(self) -> None:
        """Lets readers go on although the clock is not running."""
        self._running.set()
