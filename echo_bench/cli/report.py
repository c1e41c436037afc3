"""`echo-bench report`"""

from echo_bench.cli.options import Json, StudyFolder


def report(folder: StudyFolder, as_json: Json = False) -> None:
    """Print a study's results, and write its summary and figures."""
    from echo_bench.cli.printing import note, print_json, print_summary
    from echo_bench.report.writing import write_report
    from echo_bench.store.folder import Folder

    stored = Folder(folder)
    summary, figures = write_report(stored)
    where = f"{'Figures and summary are' if figures else 'The summary is'} in {stored.report_path}"
    if as_json:
        print_json(summary)
        note(where)
    else:
        print_summary(summary)
        print(f"\n{where}")
