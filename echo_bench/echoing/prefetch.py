"""Runs an iterator ahead of its consumer, in a thread."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Prefetch(Generic[T]):
    """Keeps up to `depth` items ready. An error in the source reaches the consumer, in order."""

    def __init__(self, source: Iterator[T], depth: int) -> None:
        self._ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
        self._closed = threading.Event()
        self._thread = threading.Thread(
            target=self._produce, args=(source,), name="echo-bench prefetch", daemon=True
        )
        self._thread.start()

    def __iter__(self) -> "Prefetch[T]":
        return self

    def __next__(self) -> T:
        if self._closed.is_set():
            raise StopIteration
        item, error = self._ready.get()
        if error is not None:
            self.close()
            raise error
        return item

    def close(self) -> None:
        """Ends the thread, after the item that it is working on."""
        self._closed.set()
        with suppress(queue.Empty):
            while True:
                self._ready.get_nowait()
        self._thread.join()

    def _produce(self, source: Iterator[T]) -> None:
        try:
            while not self._closed.is_set():
                self._put(next(source), None)
        except BaseException as error:
            self._put(None, error)
        finally:
            getattr(source, "close", lambda: None)()

    def _put(self, item: Any, error: BaseException | None) -> None:
        # `close` empties the queue after it sets the flag, so this never blocks for good.
        if not self._closed.is_set():
            self._ready.put((item, error))
