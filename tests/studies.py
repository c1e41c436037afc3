"""Stores made-up studies, for tests of what reads them."""

import numpy as np

from echo_bench.echoing.arm import Arm
from echo_bench.echoing.pace import reads_for
from echo_bench.report.results import CellResult, Results
from echo_bench.settings import Config, Extent, Settings
from echo_bench.study.folder import Folder
from echo_bench.study.records import Cell, Study, Trial
from echo_bench.tuning.rule import Rule

SETTINGS = {
    "metric": "accuracy",
    "goal": "max",
    "target": 0.9,
    "weights": None,
    "freeze": None,
    "batch_size": 10,
    "buffer_size": 20,
    "max_factor": None,
    "optimizer": "nesterov",
    "schedule": "constant",
    "budget": 5000,
    "eval_every": None,
    "eval_batch_size": 10,
    "microbatch_size": None,
    "steps_per_call": 1,
    "space": {"learning_rate": {"min": 0.1, "max": 1, "scaling": "log"}},
}


def store_study(path, outcomes, workload="toy"):
    """`outcomes` gives each arm's searches: the step of a win, "miss", "diverge" or None."""
    cells = [Cell(arm.replace(":", "-"), arm, Settings(**SETTINGS)) for arm in outcomes]
    searches = len(next(iter(outcomes.values())))
    folder = Folder(path)
    folder.write_study(Study(workload, Config(Extent(trials=1, searches=searches)), [], cells, 1))
    for cell in cells:
        for search, outcome in enumerate(outcomes[cell.arm]):
            if outcome is None:
                continue
            status = {"miss": "exhausted", "diverge": "diverged"}.get(outcome, "reached")
            last_step = outcome if status == "reached" else 500
            steps = [2, last_step - 1, last_step]
            fresh = [reads_for(10 * step, cell.echo.pace.factor) for step in steps]
            curve = {
                "step": steps,
                "fresh_examples": fresh,
                "reads": fresh,
                "seconds": [0.1, 0.2, 0.3],
            }
            last = {"reached": 0.95, "exhausted": 0.7, "diverged": None}[status]
            curve["validation/accuracy"] = [0.3, 0.4, last]
            folder.write_trial(cell, Trial(search, 0, status, {"learning_rate": 0.3}, curve))
    return folder


def simulate(
    gains=None,
    *,
    searches=5,
    trials=16,
    best_place=0.5,
    sharpness=0.5,
    diverging=0.0,
    noise=0.05,
    seed=0,
    shapes=None,
    evaluations=20,
    **settings,
):
    """A study in memory in which each arm truly needs 1 / gain of the baseline's fresh examples.

    Accuracy rises to the target of 0.9 as a power of the progress, given by `shapes`. The best
    learning rate lies at `best_place` of the space's range.
    """
    random = np.random.default_rng(seed)
    settings = Settings(**SETTINGS | {"budget": 100_000} | settings)
    luck = np.exp(0.3 * random.normal(size=searches))
    places = (np.arange(trials) + random.random((searches, 1))) / trials
    results = []
    for text, gain in ({"none": 1} | (gains or {"batch:2": 1.5})).items():
        arm, cell, found = Arm.parse(text), Cell(text.replace(":", "-"), text, settings, {}), []
        for k in range(searches):
            needs = 10_000 * luck[k] / gain * np.exp(noise * random.normal())
            found.append({})
            order = [*range(trials), *range(trials // 2)] if diverging else range(trials)
            for index, place in enumerate(places[k, order]):
                fresh = needs * (1 + sharpness * abs(place - best_place))
                curve = _rising(arm, fresh, (shapes or {}).get(text, 1), evaluations, settings)
                status = "reached"
                if index < diverging * trials:
                    status, curve = "diverged", {name: x[:1] for name, x in curve.items()}
                point = {"learning_rate": 10 ** (place - 1)}
                found[k][index] = Trial(k, index, status, point, curve)
        rule = Rule("accuracy", "max", 0.9, trials, 3 * trials)
        results.append(CellResult(cell, text, rule, found))
    config = Config(Extent(trials=trials, searches=searches))
    return Results(Study("toy", config, [], [x.cell for x in results], 3 * trials), results, [])


def store(path, results):
    folder = Folder(path)
    folder.write_study(results.study)
    for result in results.cells:
        for trial in result.trials:
            folder.write_trial(result.cell, trial)
    return folder


def _rising(arm, needed, shape, evaluations, settings):
    last = needed * float(arm.pace.factor) / 10
    steps = [int(x) for x in np.ceil(np.linspace(0.05, 1, evaluations) * last)]
    fresh = [reads_for(10 * step, arm.pace.factor) for step in steps]
    return {
        "step": steps,
        "fresh_examples": fresh,
        "reads": [x + settings.buffer_size for x in fresh],
        "examples": [10 * step for step in steps],
        "seconds": [step / 100 for step in steps],
        "validation/accuracy": [0.9 * (step / steps[-1]) ** shape for step in steps],
    }
