"""Runs a study while showing its progress: the part that demo, train and sweep share."""

import shlex
import time
from typing import Any

import typer
from rich import progress

from echo_bench.cli.printing import console, note, plural
from echo_bench.store.folder import Folder
from echo_bench.store.records import Cell
from echo_bench.training import devices
from echo_bench.tuning.config import resolve
from echo_bench.tuning.search import Outcome
from echo_bench.tuning.sweep import Progress, Sweep

# In a log file, a line this often shows that a long search is alive.
_LOG_SECONDS = 30


def plan_study(
    context: typer.Context, name: str, changes: dict[str, Any], out: str, earlier: str | None = None
) -> Sweep:
    """Checks a command against its workload, its data and its folder."""
    return Sweep(
        resolve(name, changes),
        Folder(out),
        earlier=Folder(earlier) if earlier else None,
        command=shlex.join(["echo-bench", *(context.obj or ())]),
    )


def run_study(sweep: Sweep) -> None:
    """Runs all that is due. Exits with 1 if a trial fails."""
    sweep.compile()
    note(f"Devices: {devices.describe()}")
    if extra := devices.idle_accelerator():
        note(
            "Warning: this machine has an accelerator, but JAX fell back to the CPU. "
            f"Install echo-bench with the [{extra}] extra."
        )
    for sentence in sweep.rig.notes:
        note(sentence)
    if sweep.folder.damaged:
        note(
            f"{plural(len(sweep.folder.damaged), 'stored trial')} cannot be read and will run again."
        )
    sweep.store()
    due = sweep.unfinished()
    try:
        with _Display(sweep, len(due)) as display:
            for cell, search in due:
                display.finish(cell, search, sweep.run_search(cell, search, display.watch))
    except KeyboardInterrupt:
        note("Interrupted. Finished trials are kept: run the same command to go on.")
        raise typer.Exit(130) from None
    if sweep.failures:
        note(sweep.failures[0].error or "")
        note(
            f"Error: {plural(len(sweep.failures), 'trial')} failed. The same command runs them again."
        )
        raise typer.Exit(1)


class _Display:
    """Two bars on a terminal; plain lines in a log."""

    def __init__(self, sweep: Sweep, due: int) -> None:
        self._study = sweep.study
        self._total = len(sweep.study.cells) * sweep.study.searches
        self._done = self._total - due
        self._console = console(stderr=True)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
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

    def __enter__(self) -> "_Display":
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
        detail = f"{now.running} running"
        if now.best is not None:
            detail += f", {now.cell.settings['metric']} {now.best:.4g}"
        if not now.step:
            self._bars.reset(self._steps, total=now.steps, description=name, detail=detail)
        self._bars.update(self._steps, completed=now.step, detail=detail)
        if not self._console.is_terminal and time.monotonic() - self._logged > _LOG_SECONDS:
            self._log(f"{name}: step {now.step:,} of {now.steps:,}, {detail}")

    def finish(self, cell: Cell, search: int, outcome: Outcome) -> None:
        self._done += 1
        self._bars.advance(self._searches)
        if winner := outcome.winner:
            fresh = winner.at("fresh_examples")
            result = f"trial {winner.trial.trial} won at {fresh:,} fresh examples"
        else:
            result = "failed" if outcome.due else "no winner"
        if not self._console.is_terminal:
            self._log(f"[{self._done}/{self._total}] {self._name(cell, search)}: {result}")

    def _name(self, cell: Cell, search: int) -> str:
        return f"{self._study.label(cell)}, search {search}"

    def _log(self, line: str) -> None:
        self._logged = time.monotonic()
        note(line)
