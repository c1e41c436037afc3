"""Shows a running study on the command line: the part that demo, train, sweep and target share."""

import re
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import typer
from rich import progress

from echo_bench.api.running import Run
from echo_bench.cli.printing import console, note, spinner, stdout_reserved
from echo_bench.errors import RunFailed
from echo_bench.study.records import Study, metric_column
from echo_bench.tuning.observer import Observer, Progress
from echo_bench.tuning.search import Search
from echo_bench.tuning.worker import Stopped

# 75 is the code that sysexits.h gives to "try again later".
_STOPS = {
    "interrupted": ("Interrupted. Nothing is lost: the same command goes on from here.", 130),
    "preempted": ("Stopped by SIGTERM. The same command goes on from here.", 75),
}
# In a log file, a line this often shows that a long search is alive.
_LOG_SECONDS = 30


@contextmanager
def displayed(context: typer.Context, out: str, **flags: Any) -> Iterator[Run]:
    """A run whose progress is shown, and whose early end becomes a message and an exit code."""
    command = re.sub(r" --shard[ =]\d+/\d+", "", shlex.join(["echo-bench", *(context.obj or ())]))
    try:
        with stdout_reserved(), ExitStack() as live:
            live.enter_context(spinner("Loading the data and compiling"))
            yield Run(out, command, observer=_Display(live), **flags)
    except RunFailed as error:
        note(f"Error: {error}")
        raise typer.Exit(1) from None
    except Stopped as stop:
        message, code = _STOPS[stop.reason]
        note(message)
        raise typer.Exit(code) from None


class _Display(Observer):
    """Two bars on a terminal; plain lines in a log. `live` holds what is being animated."""

    def __init__(self, live: ExitStack) -> None:
        self._live = live

    def started(self, study: Study, searches: list[Search]) -> None:
        self._study, self._total = study, len(searches)
        self._done = sum(not search.due() for search in searches)
        self._shown = ""
        self._console = console(stderr=True)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=10),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=3600,
            disable=not self._console.is_terminal,
        )
        self._searches = self._bars.add_task(
            "Searches", total=self._total, completed=self._done, detail=""
        )
        self._steps = self._bars.add_task("", detail="")
        self._logged = time.monotonic()
        self._live.close()
        if 0 < self._done < self._total:
            note(f"Resuming: {self._done} of {self._total} searches are finished.")
        if self._console.is_terminal:
            self._live.enter_context(self._bars)

    def trained(self, now: Progress) -> None:
        name, detail = now.name(self._study), now.detail
        if name != self._shown or not now.step:
            self._shown = name
            self._bars.reset(self._steps, total=now.steps, description=name, detail=detail)
        self._bars.update(self._steps, completed=now.step, detail=detail)
        if not self._console.is_terminal and time.monotonic() - self._logged > _LOG_SECONDS:
            self._log(f"{name}: step {now.step:,} of {now.steps:,}, {detail}")

    def searched(self, search: Search) -> None:
        outcome = search.outcome()
        self._done += 1
        self._bars.advance(self._searches)
        if winner := outcome.winner:
            metric, fresh = search.cell.settings.metric, winner.at("fresh_examples")
            value = f"{metric} {winner.at(metric_column(metric)):.4g}"
            result = f"{value} at {fresh:,} fresh examples (trial {winner.trial.trial})"
        elif search.has_failed():
            result = "failed"
        else:
            result = "other workers have the rest" if outcome.due else "no winner"
        if not self._console.is_terminal:
            name = f"{self._study.label(search.cell)}, search {search.number}"
            self._log(f"[{self._done}/{self._total}] {name}: {result}")

    def _log(self, line: str) -> None:
        self._logged = time.monotonic()
        note(line)
