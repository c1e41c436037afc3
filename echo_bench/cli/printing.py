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

from echo_bench.report import tables
from echo_bench.storage.files import to_json


def console(*, stderr: bool = False) -> Console:
    """A console on which users' names stay text."""
    plain: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji", "force_jupyter"), False)
    return Console(stderr=stderr, soft_wrap=stderr, **plain)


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


def print_titled(table: tables.Table) -> None:
    print(f"{table.title}\n")
    print_table(table.header, table.rows)


def print_summary(summary: dict[str, Any]) -> None:
    """A study's tables, its answer, and what to know before trusting it."""
    for table in tables.tables(summary):
        print_titled(table)
        print()
    print(summary["answer"])
    print_warnings(summary["warnings"])
    for sentence in summary["notes"]:
        print(f"\nNote: {sentence}")


def print_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        print(f"\nWarning: {warning}")
