"""Stores made-up studies, for tests of what reads them."""

from echo_bench.echoing.arm import Arm
from echo_bench.store.folder import Folder
from echo_bench.store.records import Cell, Study, Trial

SETTINGS = {
    "objective": "fresh_examples",
    "metric": "accuracy",
    "goal": "max",
    "target": 0.9,
    "stop_at": None,
    "batch_size": 10,
    "buffer_size": 20,
    "batch_buffer_size": 1,
    "space": {"learning_rate": {"min": 0.1, "max": 1, "scaling": "log"}},
}


def store_study(path, outcomes, workload="toy"):
    """`outcomes` gives each arm's searches: the step of a win, "miss", "diverge" or None."""
    cells = [Cell(arm.replace(":", "-"), arm, SETTINGS, {}) for arm in outcomes]
    searches = len(next(iter(outcomes.values())))
    folder = Folder(path)
    folder.write_study(
        Study(workload, SETTINGS | {"trials": 1, "searches": searches}, [], cells, 1)
    )
    for cell in cells:
        for search, outcome in enumerate(outcomes[cell.arm]):
            if outcome is None:
                continue
            status = {"miss": "exhausted", "diverge": "diverged"}.get(outcome, "reached")
            steps = [1, 2, outcome if status == "reached" else 500]
            fresh = [Arm.parse(cell.arm).fresh_examples(step, 10) for step in steps]
            curve = {
                "step": steps,
                "fresh_examples": fresh,
                "reads": fresh,
                "seconds": [0.1, 0.2, 0.3],
            }
            last = {"reached": 0.95, "exhausted": 0.7, "diverged": None}[status]
            curve["validation/accuracy"] = [0.2, 0.3, last]
            folder.write_trial(cell, Trial(search, 0, status, {"learning_rate": 0.5}, curve))
    return folder
