"""`echo-bench sweep --dry-run`"""

from typing import Any

from echo_bench import values
from echo_bench.cli.printing import print_json, print_table, print_warnings, stdout_reserved
from echo_bench.config.cells import Hardware
from echo_bench.config.request import resolve
from echo_bench.errors import format_bytes
from echo_bench.report.tables import plural
from echo_bench.study.folder import Folder
from echo_bench.training import devices
from echo_bench.tuning.estimate import estimate
from echo_bench.tuning.rig import Rig
from echo_bench.tuning.sweep import draft


def print_estimate(
    name: str,
    changes: dict[str, Any],
    out: str,
    step_time: str | None,
    accelerators: int,
    as_json: bool,
) -> None:
    seconds = None if step_time is None else values.positive("--step-time", step_time)
    with stdout_reserved():
        request = resolve(name, changes)
        hardware = Hardware(accelerators, 1, devices.platform())
        study = draft(request, Folder(out).find_study(), out, hardware)
        document = estimate(study, Rig(request), seconds, accelerators)
    if as_json:
        print_json(document)
        return
    cells = document["cells"]
    print(f"{study.workload}: {plural(len(cells), 'cell')}, {plural(study.searches, 'search')}\n")
    header = ["arm", "trials", "most steps", "most reads", "buffer a host", "accelerator-hours"]
    print_table(header, map(_row, [*cells, document | {"label": "all"}]))
    print(
        "\nThese are bounds for trials that run alone to their budget. Pruning and cohorts lower\n"
        "them; compiling, evaluation and replacing diverged trials come on top. Memory is for\n"
        f"one host a data shard, with shards={study.config['shards']}."
    )
    if seconds is None:
        print("For hours, give --step-time and --accelerators.")
    print_warnings(document["warnings"])


def _row(cell: dict[str, Any]) -> list[str]:
    memory, hours = cell.get("buffer_bytes_per_host"), cell["accelerator_hours"]
    return [
        cell["label"],
        *(f"{cell[key]:,}" for key in ("trials", "most_steps", "most_reads")),
        format_bytes(memory) if memory else "-",
        f"{hours:,.2f}" if hours else "-",
    ]
