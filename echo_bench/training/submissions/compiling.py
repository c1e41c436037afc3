"""Times JAX's tracing and compiling, which a submission may cause at any step."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax.monitoring


class CompileTimer:
    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Counts what this thread compiles meanwhile."""
        thread = threading.get_ident()

        def record(event: str, start_time: float, end_time: float, **_: Any) -> None:
            if event.startswith("/jax/core/compile/") and threading.get_ident() == thread:
                # A span includes those of the functions that it calls, which ended before it.
                self._spans = [x for x in self._spans if x[0] < start_time]
                self._spans.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(record)
        try:
            yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(record)

    def take(self) -> float:
        """The seconds since they were last taken."""
        spans, self._spans = self._spans, []
        return sum(end - start for start, end in spans)
