"""A running sweep's progress."""

import time

from rich import progress

from echo_bench.cli.printing import console, note
from echo_bench.study.records import Cell, metric_column
from echo_bench.tuning.heat import Progress
from echo_bench.tuning.race import Race
from echo_bench.tuning.sweep import Sweep

# In a log file, a line this often shows that a long search is alive.
_LOG_SECONDS = 30


class Display:
    """Two bars on a terminal; plain lines in a log."""

    def __init__(self, sweep: Sweep) -> None:
        self._study = sweep.study
        self._total = len(sweep.races)
        self._done = sum(not race.due() for race in sweep.races)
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

    def __enter__(self) -> "Display":
        if 0 < self._done < self._total:
            note(f"Resuming: {self._done} of {self._total} searches are finished.")
        if self._console.is_terminal:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def watch(self, now: Progress) -> None:
        name = self._name(now.cell, now.search)
        name += "" if now.rerun is None else f", rerun {now.rerun}"
        detail = f"{now.running} left"
        if now.best is not None:
            detail += f", {now.cell.settings['metric']} {now.best:.4g}"
        if name != self._shown or not now.step:
            self._shown = name
            self._bars.reset(self._steps, total=now.steps, description=name, detail=detail)
        self._bars.update(self._steps, completed=now.step, detail=detail)
        if not self._console.is_terminal and time.monotonic() - self._logged > _LOG_SECONDS:
            self._log(f"{name}: step {now.step:,} of {now.steps:,}, {detail}")

    def finish(self, race: Race) -> None:
        outcome = race.outcome()
        self._done += 1
        self._bars.advance(self._searches)
        if winner := outcome.winner:
            metric, fresh = race.cell.settings["metric"], winner.at("fresh_examples")
            value = f"{metric} {winner.at(metric_column(metric)):.4g}"
            result = f"{value} at {fresh:,} fresh examples (trial {winner.trial.trial})"
        elif race.failures:
            result = "failed"
        else:
            result = "other workers have the rest" if outcome.due else "no winner"
        if not self._console.is_terminal:
            self._log(
                f"[{self._done}/{self._total}] {self._name(race.cell, race.search)}: {result}"
            )

    def _name(self, cell: Cell, search: int) -> str:
        return f"{self._study.label(cell)}, search {search}"

    def _log(self, line: str) -> None:
        self._logged = time.monotonic()
        note(line)
