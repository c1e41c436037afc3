"""`echo-bench status`"""

from echo_bench.cli.options import Json, StudyFolder


def status(folder: StudyFolder, as_json: Json = False) -> None:
    """Show how far a study is, and its best trials so far."""
    from echo_bench.cli.printing import print_json, print_table
    from echo_bench.report.progress import progress
    from echo_bench.store.folder import Folder
    from echo_bench.store.records import STATUSES

    document = progress(Folder(folder))
    if as_json:
        print_json(document)
        return
    cells = document["cells"]
    done, total = (sum(cell[key] for cell in cells) for key in ("finished", "searches"))
    print(f"{document['workload']}: {done} of {total} searches finished\n")
    header = ["arm", "searches", *STATUSES, "fewest fresh", f"best {document['metric']}"]
    rows = [
        [
            cell["label"],
            f"{cell['finished']}/{cell['searches']}",
            *(str(cell["trials"][name]) for name in STATUSES),
            "-" if cell["fewest_fresh_examples"] is None else f"{cell['fewest_fresh_examples']:,}",
            "-" if cell["best_value"] is None else f"{cell['best_value']:.4g}",
        ]
        for cell in cells
    ]
    print_table(header, rows)
    if not document["finished"] and document["command"]:
        print(f"\nUnless it is still running, go on with: {document['command']}")
