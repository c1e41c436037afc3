"""`echo-bench report`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from echo_bench.cli.options import Json

if TYPE_CHECKING:
    from echo_bench.api.report import Report


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def report(
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="A study, or several to set side by side.")
    ],
    out: Annotated[str | None, _option("DIR", "Where to write; by default DIR/report.")] = None,
    target: Annotated[str | None, _option("X", "Judge the stored curves by this target.")] = None,
    cells: Annotated[str | None, _option("A,B", "Show these arms or labels, in order.")] = None,
    rename: Annotated[list[str] | None, _option("OLD=NEW", "Call an arm or label this.")] = None,
    width: Annotated[float | None, _option("INCHES", "The width of the figures.")] = None,
    style: Annotated[str | None, _option("NAME", "A Matplotlib style, or its file.")] = None,
    tensorboard: Annotated[str | None, _option("DIR", "Also write the curves here.")] = None,
    as_json: Json = False,
) -> None:
    """Print a study's results, and write its page, tables and figures."""
    from echo_bench.api import report as api
    from echo_bench.report.figures.style import Look

    shown, look = cells.split(",") if cells else [], Look(width, style)
    print_report(api.report(folders, out, target, shown, rename or [], look, tensorboard), as_json)


def print_report(report: "Report", as_json: bool) -> None:
    from echo_bench.cli.printing import note, print_json, print_summary

    summaries = report.summaries
    if as_json:
        print_json(summaries[0] if len(summaries) == 1 else {"studies": summaries})
        note(report.note)
        return
    for summary in summaries:
        print_summary(summary)
        print()
    print(report.note)
