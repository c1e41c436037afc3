"""Results go to standard output, and everything else to standard error."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from echo_bench.store.files import to_json


def console(*, stderr: bool = False) -> Console:
    """A console on which users' names stay text."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=stderr)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def spinner(text: str) -> AbstractContextManager[object]:
    """Shows on a terminal that something slow is under way."""
    errors = console(stderr=True)
    return errors.status(text) if errors.is_terminal else nullcontext()


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Sends what a workload or a C++ library prints to standard error, away from the results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def print_json(document: Any) -> None:
    print(to_json(document))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
) -> None:
    """A table that is never cut off: on a narrow terminal, its cells wrap."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    out, rows = console(), list(rows)
    out.width = shutil.get_terminal_size().columns if out.is_terminal else 1000
    narrow = (
        sum(max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)) > out.width
    )
    for row in rows:
        # Ranges go below their means, before Rich would break a name or a number.
        table.add_row(*(cell.replace(" (", "\n(") if narrow else cell for cell in row))
    out.print(table)


def print_summary(summary: dict[str, Any]) -> None:
    """The table of a study's cells, and its warnings."""
    cells, metric = summary["cells"], summary["metric"]
    size = f"{plural(cells[0]['searches'], 'search')} of {plural(summary['trials'], 'trial')}"
    if summary["target"] is None:
        print(f"{summary['workload']}: best {metric} on an equal budget, {size}\n")
        header = ["arm", "finished", f"{metric} (range)", "at step (range)"]
        rows = [
            [
                cell["label"],
                f"{cell['finished']}/{cell['searches']}",
                _spread(cell["value"], ".4g"),
                _spread(cell["steps"]),
            ]
            for cell in cells
        ]
    else:
        targets = " or ".join(dict.fromkeys(f"{cell['target']:g}" for cell in cells))
        print(f"{summary['workload']} to {metric} {targets}, {size}: means and ranges\n")
        header = ["arm", "reached", "fresh examples", "reads", "steps", "gain (95%)"]
        rows = [
            [
                cell["label"],
                f"{cell['reached']}/{cell['searches']}",
                _spread(cell["fresh_examples"]),
                "-" if cell["reads"]["mean"] is None else f"{cell['reads']['mean']:,.0f}",
                _spread(cell["steps"]),
                _gain(cell),
            ]
            for cell in cells
        ]
    print_table(header, rows)
    print_warnings(summary["warnings"])


def print_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        print(f"\nWarning: {warning}")


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("h") else "s"
    return f"{count:,} {noun}{ending}"


def _spread(spread: dict[str, float | None], form: str = ",.0f") -> str:
    if spread["mean"] is None:
        return "-"
    return f"{spread['mean']:{form}} ({spread['min']:{form}}-{spread['max']:{form}})"


def _gain(cell: dict[str, Any]) -> str:
    if cell["gain"] is None:
        return "-"
    interval = None if cell["arm"] == "none" else cell["gain_interval"]
    return f"{cell['gain']:.2f}" + (" ({:.2f}-{:.2f})".format(*interval) if interval else "")
