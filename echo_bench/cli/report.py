"""`echo-bench report`"""

import errno

from echo_bench.cli.options import Json, StudyFolder


def report(folder: StudyFolder, as_json: Json = False) -> None:
    """Print a study's results, and write its summary and figures."""
    show_results(folder, as_json)


def show_results(folder: str, as_json: bool, write_unfinished: bool = True) -> None:
    from echo_bench.cli.printing import note, print_json, print_summary
    from echo_bench.report.results import Results
    from echo_bench.report.summary import summarize
    from echo_bench.store.folder import Folder

    stored = Folder(folder)
    results = Results.read(stored)
    summary = summarize(results)
    # An early worker's report could overwrite the last one's.
    where = "This worker is done. The last one to finish writes the report."
    if results.finished or write_unfinished:
        from echo_bench.report.writing import write_report

        try:
            figures = write_report(stored, results, summary)
            what = "Figures and summary are" if figures else "The summary is"
            where = f"{what} in {stored.report_path}"
        except OSError as error:
            if error.errno != errno.EROFS and not isinstance(error, PermissionError):
                raise
            where = f"No figures were written, as {stored.path} is read-only. Copy it to get them."
    if as_json:
        print_json(summary)
        note(where)
    else:
        print_summary(summary)
        print(f"\n{where}")
