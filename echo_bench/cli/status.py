"""`echo-bench status`"""

import sys
import time
from datetime import timedelta
from typing import Annotated, Any

from echo_bench.cli.options import Json, StudyFolder, flag
from echo_bench.cli.printing import console, print_json, print_table, print_titled, print_warnings
from echo_bench.report.tables import running_table


def status(
    folder: StudyFolder,
    as_json: Json = False,
    watch: Annotated[bool, flag("--watch", "Follow the study until it is finished.")] = False,
) -> None:
    """Show how far a study is, its best and its running trials, and its workers."""
    from echo_bench.api import status as api

    screen, shown = console(), None
    for document in api.watch(folder) if watch else [api.status(folder)]:
        # A log gets only what is new.
        news = document["cells"], document["running"], [x["state"] for x in document["workers"]]
        if not as_json and (screen.is_terminal or news != shown or document["finished"]):
            if watch:
                screen.clear() if screen.is_terminal else print(time.strftime("\n%X"))
            _print(document)
            sys.stdout.flush()
        shown = news
    if as_json:
        print_json(document)


def _print(document: dict[str, Any]) -> None:
    from echo_bench.study.records import STATUSES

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
    if document["running"]:
        print()
        print_titled(running_table(document["running"], document["metric"]))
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
