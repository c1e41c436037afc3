"""`echo-bench report`"""

from typing import TYPE_CHECKING, Annotated

import typer

from echo_bench.cli.options import Json, argument, option
from echo_bench.cli.printing import note, print_json, print_summary

if TYPE_CHECKING:
    from echo_bench.api.report import Report


def report(
    folders: Annotated[list[str], argument("DIR...", "A study, or several to set side by side.")],
    out: Annotated[str | None, option("DIR", "Where to write; by default DIR/report.")] = None,
    target: Annotated[str | None, option("X", "Judge the stored curves by this target.")] = None,
    cells: Annotated[str | None, option("A,B", "Show these arms or labels, in order.")] = None,
    rename: Annotated[list[str] | None, option("OLD=NEW", "Call an arm or label this.")] = None,
    width: Annotated[float | None, option("INCHES", "The width of the figures.")] = None,
    style: Annotated[str | None, option("NAME", "A Matplotlib style, or its file.")] = None,
    tensorboard: Annotated[str | None, option("DIR", "Also write the curves here.")] = None,
    ratio: Annotated[
        str | None,
        typer.Option("--R", metavar="X", help="Expect times where reading takes X steps' time."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a study's results, and write its page, tables and figures."""
    from echo_bench.api import report as api
    from echo_bench.report.figures.style import Look

    shown, look = cells.split(",") if cells else [], Look(width, style)
    made = api.report(folders, out, target, shown, rename or [], look, tensorboard, ratio)
    print_report(made, as_json)


def print_report(report: "Report", as_json: bool) -> None:

    summaries = report.summaries
    if as_json:
        print_json(summaries[0] if len(summaries) == 1 else {"studies": summaries})
        note(report.note)
        return
    for summary in summaries:
        print_summary(summary)
        print()
    print(report.note)
