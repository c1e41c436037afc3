"""`echo-bench report`"""

import errno
from typing import TYPE_CHECKING, Annotated, Any

import typer

from echo_bench.cli.options import Json
from echo_bench.errors import InputError

if TYPE_CHECKING:
    from echo_bench.report.figures.style import Look
    from echo_bench.report.results import Results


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
    from echo_bench import values
    from echo_bench.cli.printing import note
    from echo_bench.report.figures.style import Look
    from echo_bench.report.results import Results
    from echo_bench.report.tensorboard import write_events
    from echo_bench.study.folder import Folder

    if len(folders) > 1 and not out:
        raise InputError("Several studies make one page. Say where it goes: --out DIR.")
    look, studies = Look(width, style), [Results.read(Folder(folder)) for folder in folders]
    if cells:
        studies = [results.select(cells.split(",")) for results in studies]
    if target is not None:
        moved = values.number("--target", target)
        studies = [results.at_target(moved) for results in studies]
        out = out or str(Folder(folders[0]).report_path / f"target-{moved:g}")
    studies = [results.rename(_new_names(results, rename or [])) for results in studies]
    for results in studies if tensorboard else ():
        note(f"Wrote {write_events(results, tensorboard or ''):,} new runs to {tensorboard}")
    _show(studies, as_json, out, look)


def show_results(folder: str, as_json: bool, write_unfinished: bool = True) -> None:
    from echo_bench.report.results import Results
    from echo_bench.study.folder import Folder

    results = Results.read(Folder(folder))
    # An early worker's report could overwrite the last one's.
    _show([results], as_json, write=results.finished or write_unfinished)


def _show(
    studies: list["Results"],
    as_json: bool,
    out: str | None = None,
    look: "Look | None" = None,
    write: bool = True,
) -> None:
    from echo_bench.cli.printing import note, print_json, print_summary
    from echo_bench.report.summary import summarize

    summaries = list(map(summarize, studies))
    where = "This worker is done. The last one to finish writes the report."
    if write:
        where = _write(list(zip(studies, summaries, strict=True)), out, look)
    if as_json:
        print_json(summaries[0] if len(summaries) == 1 else {"studies": summaries})
        note(where)
        return
    for summary in summaries:
        print_summary(summary)
        print()
    print(where)


def _write(studies: list[tuple["Results", Any]], out: str | None, look: "Look | None") -> str:
    from echo_bench.report.writing import PAGE, write_report
    from echo_bench.storage.files import as_path
    from echo_bench.study.folder import Folder
    from echo_bench.study.tables import write_tables

    first = studies[0][0]
    stored = Folder(first.where)
    folder = as_path(out) if out else stored.report_path
    if folder.is_file():
        raise InputError(f"--out {folder} is a file. Name a folder.")
    try:
        if not out and not first.hidden:
            write_tables(stored, first.study, first.stored)
        write_report(folder, studies, look)
    except OSError as error:
        if error.errno != errno.EROFS and not isinstance(error, PermissionError):
            raise
        return f"No report was written, as {folder.parent} is read-only. Give --out another folder."
    return f"The report is {folder / PAGE}, with its tables and figures beside it."


def _new_names(results: "Results", entries: list[str]) -> dict[str, str]:
    """A label may hold = itself, so the longest that an entry starts with is meant."""
    names = {}
    for entry in entries:
        known = [x.label for x in results.cells if entry.startswith(f"{x.label}=")]
        old = max(known, key=len, default=entry.partition("=")[0])
        if not (new := entry[len(old) + 1 :].strip()):
            raise InputError(f"--rename {entry} is not of the form OLD=NEW.")
        names[old] = new
    return names
