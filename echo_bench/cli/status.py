"""`echo-bench status`"""

from datetime import timedelta
from typing import Any

from echo_bench.cli.options import Json, StudyFolder
from echo_bench.cli.printing import print_json, print_table, print_warnings


def status(folder: StudyFolder, as_json: Json = False) -> None:
    """Show how far a study is, its best trials so far, and its workers."""
    from echo_bench.api import status as api
    from echo_bench.study.records import STATUSES

    document = api.status(folder)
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
    least = "at least " if document["uncounted"] else ""
    print(f"\nSpent: {least}{document['accelerator_hours']:.3g} accelerator-hours")
    print_warnings(
        [f"{x} cannot be read, so its hours are missing." for x in document["uncounted"]]
    )
    if document["finished"]:
        return
    workers = [worker for worker in document["workers"] if worker["state"] != "finished"]
    if workers:
        print()
        header = ["shard", "state", "last at", "latest value", "idle"]
        print_table(header, map(_worker_row, workers), text_columns=3)
    if document["resume"] and not any(worker["state"] == "running" for worker in workers):
        print(f"\nNo worker is running. Go on with: {document['resume']}")


def _worker_row(worker: dict[str, Any]) -> list[str]:
    position = "{cell}, search {search}, step {step:,} of {steps:,}"
    return [
        worker["shard"],
        worker["state"],
        position.format(**worker) if "cell" in worker else "-",
        "-" if worker.get("best") is None else f"{worker['best']:.4g}",
        str(timedelta(seconds=max(round(worker["idle_seconds"]), 0))),
    ]
