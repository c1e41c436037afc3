"""`target`: tune the baseline for its best value, rerun it, and propose a target."""

from typing import Any

from echo_bench import values
from echo_bench.api.running import Run, running, stored_results
from echo_bench.config.request import Changes, Source
from echo_bench.errors import InputError
from echo_bench.report.target import propose
from echo_bench.storage.files import write_json

SHARE = 0.75


def target(name: Source, changes: Changes, share: float | str, run: Run) -> dict[str, Any] | None:
    """The document that `target --json` prints. Of several hosts, only the first gets it."""
    if (part := values.positive("--share", share)) > 1:
        raise InputError(f"--share is {share}. It is a share of the budget, so at most 1.")
    baseline = {
        "searches": 1,
        "confirm": 5,
        **changes,
        "arms": ["none"],
        "objective": "best_metric",
    }
    with running(name, baseline, run) as runner:
        runner.run(run.observer)
    if not (results := stored_results(run)):
        return None
    document = propose(results, part)
    write_json(runner.folder.report_path / "target.json", document)
    return document
