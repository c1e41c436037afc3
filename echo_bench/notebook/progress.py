"""Shows a running study below a notebook's cell."""

import html
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from echo_bench.study.records import Study
from echo_bench.tuning.observer import Observer, Progress
from echo_bench.tuning.search import Search

_SECONDS_BETWEEN_UPDATES = 0.5


@contextmanager
def shown(doing: str) -> Iterator[Observer]:
    """What shows progress in a notebook, and nothing elsewhere. `doing` stands until it starts."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        yield Observer()
        return
    from IPython.display import display

    handle = display(_content(doing, "<progress></progress>"), raw=True, display_id=True)
    try:
        yield _Bars(handle)
    finally:
        handle.update({"text/plain": "", "text/html": ""}, raw=True)


class _Bars(Observer):
    def __init__(self, handle: Any) -> None:
        self._handle, self._updated = handle, -_SECONDS_BETWEEN_UPDATES

    def started(self, study: Study, searches: list[Search]) -> None:
        self._study, self._total = study, len(searches)
        self._done = sum(not search.due() for search in searches)

    def trained(self, now: Progress) -> None:
        if time.monotonic() - self._updated < _SECONDS_BETWEEN_UPDATES:
            return
        self._updated = time.monotonic()
        text = (
            f"{self._done} of {self._total} searches finished. {now.name(self._study)}: "
            f"step {now.step:,} of {now.steps:,}, {now.detail}"
        )
        done = min(self._done + now.step / now.steps, self._total)
        bar = f'<progress value="{done:.3f}" max="{self._total}"></progress>'
        self._handle.update(_content(text, bar), raw=True)

    def searched(self, search: Search) -> None:
        self._done += 1


def _content(text: str, bar: str) -> dict[str, str]:
    return {"text/plain": text, "text/html": f"{bar} {html.escape(text)}"}
