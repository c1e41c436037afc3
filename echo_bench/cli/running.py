"""Runs a study from the command line: the part that demo, train and sweep share."""

import re
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from echo_bench import values
from echo_bench.cli.display import Display
from echo_bench.cli.printing import note, spinner, stdout_reserved
from echo_bench.config.request import resolve
from echo_bench.report.tables import plural
from echo_bench.study.folder import Folder
from echo_bench.training import devices, hosts
from echo_bench.tuning.sweep import PilotMissed, Sweep
from echo_bench.tuning.worker import Shard, Stopped

# The code that sysexits.h gives to "try again later".
RUN_AGAIN = 75
_STOPS = {
    "interrupted": ("Interrupted. Nothing is lost: the same command goes on from here.", 130),
    "preempted": ("Stopped by SIGTERM. The same command goes on from here.", RUN_AGAIN),
    "limit": ("Stopped at the spending limit. A higher --max-hours goes on from here.", 0),
}


@stdout_reserved()
def run_study(
    context: typer.Context,
    name: str,
    changes: dict[str, Any],
    out: str,
    distributed: bool,
    max_hours: str | None,
    shard: str = "0/1",
    earlier: str | None = None,
) -> bool:
    """Runs all that is due. Returns whether this is the host that shows the results."""
    part = Shard.parse(shard)
    hours = None if max_hours is None else values.positive("--max-hours", max_hours)
    if distributed:
        hosts.connect()
    if extra := devices.idle_accelerator():
        note(
            "Warning: this machine has an accelerator, but JAX fell back to the CPU. "
            f"Install echo-bench with the [{extra}] extra."
        )
    # This comes after `connect`, in which JAX takes SIGTERM for itself.
    with (
        _handling(signal.SIGTERM, lambda: sys.exit(RUN_AGAIN)),
        spinner("Loading the data and compiling"),
    ):
        sweep = Sweep(
            resolve(name, changes),
            Folder(out),
            earlier=Folder(earlier) if earlier else None,
            command=_without_shard(["echo-bench", *(context.obj or ())]),
            shard=part,
            max_hours=hours,
        )
        sweep.prepare()
    _introduce(sweep)
    _run(sweep)
    if failures := [trial for race in sweep.races for trial in race.failures]:
        note(failures[0].error or "")
        note(f"Error: {plural(len(failures), 'trial')} failed. The same command runs them again.")
        raise typer.Exit(1)
    return hosts.index() == 0


def _introduce(sweep: Sweep) -> None:
    note(f"Devices: {devices.describe()}")
    for sentence in sweep.rig.notes:
        note(sentence)
    if damaged := len(sweep.folder.damaged):
        note(f"{plural(damaged, 'stored trial')} cannot be read, and will run again.")


def _run(sweep: Sweep) -> None:
    def interrupt() -> None:
        note("Saving a checkpoint. Press Ctrl-C again to quit without one.")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sweep.worker.request_stop("interrupted")

    try:
        with (
            _handling(signal.SIGTERM, lambda: sweep.worker.request_stop("preempted")),
            _handling(signal.SIGINT, interrupt),
            Display(sweep) as display,
        ):
            sweep.run(display.watch, display.finish)
    except PilotMissed as missed:
        note(f"Error: {missed}")
        raise typer.Exit(1) from None
    except Stopped as stop:
        message, code = _STOPS[stop.reason]
        note(message)
        if code:
            raise typer.Exit(code) from None


@contextmanager
def _handling(number: int, handle: Callable[[], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, lambda *_: handle())
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if before is None else before)


def _without_shard(arguments: list[str]) -> str:
    return re.sub(r" --shard[ =]\d+/\d+", "", shlex.join(arguments))
