"""`train`: one timed trial."""

import logging
from typing import Any

from echo_bench.api.running import Run, running, stored_results
from echo_bench.config import policies
from echo_bench.config.request import Changes, Source
from echo_bench.echoing.arm import Arm
from echo_bench.report.summary import summarize, time_spent
from echo_bench.study.tables import write_tables

_log = logging.getLogger(__name__)


def train(name: Source, arm: Any, changes: Changes, run: Run) -> dict[str, Any] | None:
    """The document that `train --json` prints. Of several hosts, only the first gets it."""
    single = {"arms": [arm], "trials": 1, "searches": 1, "space": [{}], "grid": {}, "overrides": []}
    if unused := [key for key in changes if key.partition(".")[0] in single]:
        _log.warning(
            "Warning: train runs one trial of the arm %s, and leaves out %s. Use --arm, or sweep.",
            arm,
            ", ".join(unused),
        )
    with running(name, {**changes, **single}, run) as runner:
        runner.run(run.observer)
    if not (results := stored_results(run)):
        return None
    write_tables(runner.folder, results.study, results.stored)
    wanted = str(Arm.parse(policies.noted(arm, None, {})))
    result = next(each for each in results.cells if each.cell.arm == wanted)
    trial = result.searches[0].get(0)
    return summarize(results) | {
        "trial": trial and vars(trial),
        "time": trial and time_spent(trial),
    }
