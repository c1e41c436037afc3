"""Does dropping the trials that are far behind change a search's winner, or a gain?

python -m benchmarks.drop_behind run DATA FOLDER [WORKLOAD...]    trains every trial to its end
python -m benchmarks.drop_behind replay FOLDER [--share S]        judges those with and without it

DATA holds the public data sets, as for the tests. Each study is judged at four targets: what all of
its searches had reached by a quarter, a half, three quarters and the whole of the budget.
"""

import argparse
import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import echo_bench
from echo_bench.report.results import CellResult, Results
from echo_bench.study.folder import Folder, Trials
from echo_bench.tuning.rule import FAR_BEHIND, Rule, settle

_LINEAR = {"schedule": "linear"}
_ADAM = {"optimizer": "adamw", "schedule": "linear", "space": "rate"}
_RATE_AND_MOMENTUM = {
    "learning_rate": {"min": 0.02, "max": 1, "scaling": "log"},
    "momentum": {"min": 0.3, "max": 0.95, "scaling": "one_minus_log"},
}
_SHARES = (0.25, 0.5, 0.75, 1)


class Case(NamedTuple):
    """`constant` and `decaying` are the settings that give a workload that kind of schedule."""

    data: str | None
    budget: int
    searches: int
    constant: dict[str, Any]
    decaying: dict[str, Any]


# The last six have shorter budgets than their own, so that two cores can run them.
CASES = {
    "digits": Case(None, 32_000, 10, {}, _LINEAR),
    "fashion_mnist": Case("fashion-mnist", 512_000, 1, {}, _LINEAR),
    "flowers": Case(
        "flowers-128", 32_000, 1, {"schedule": "constant", "space": "fashion_mnist"}, {}
    ),
    "text": Case("sotu", 25_600, 1, {}, _LINEAR),
    "census": Case("adult/adult.data", 131_072, 2, {}, _ADAM),
    "flowers_vit": Case("flowers-128", 8000, 1, {}, _ADAM),
    "mri": Case("mri-t1/slices.npz", 400, 1, {}, _ADAM),
    "spoken_digits": Case("spoken-digits", 4800, 1, {}, _ADAM),
    "molecules": Case("molecules/tox21.csv.gz", 6400, 1, {}, _ADAM),
    "bccd": Case("bccd", 1000, 1, {"schedule": "constant", "space": _RATE_AND_MOMENTUM}, {}),
    "tatoeba": Case("tatoeba-de-en/deu-eng.zip", 8000, 1, {}, _ADAM),
}


class Judged(NamedTuple):
    """A search's winner, its fresh examples, and the steps of all trials until that was known."""

    winner: int | None
    fresh: float
    steps: int


def run(data: Path, folder: Path, names: list[str], seed: int) -> None:
    for name in names or CASES:
        case = CASES[name]
        for kind in ("constant", "decaying"):
            echo_bench.sweep(
                name,
                out=str(folder / f"{name}-{kind}"),
                data=case.data and str(data / case.data),
                budget=case.budget,
                searches=case.searches,
                arms=["none", "fair:2"],
                objective="best_metric",
                seed=seed,
                **getattr(case, kind),
            )


def judged(trials: Trials, rule: Rule) -> Judged:
    outcome, stopped = settle(trials, rule), rule.behind(trials)
    end = outcome.leader.at("step") if outcome.leader else math.inf
    lasts = (x.curve["step"][stopped.get(i, -1)] for i, x in trials.items() if i < outcome.length)
    steps = int(sum(min(last, end) for last in lasts))
    if not outcome.leader:
        return Judged(None, math.inf, steps)
    return Judged(outcome.leader.trial.trial, outcome.leader.at("fresh_examples"), steps)


def targets(results: Results) -> Iterator[float]:
    rule, budget = results.rule, results.cells[0].cell.settings.budget
    searches = [(x, trials) for x in results.cells for trials in x.searches]
    for share in _SHARES:
        values = ([x.best_value(y, share * budget) for y in ys.values()] for x, ys in searches)
        yield rule.merit(min(max(rule.merit(x) for x in xs if x is not None) for xs in values))


def both_ways(result: CellResult, target: float, share: float) -> list[tuple[Judged, Judged]]:
    exact = replace(result.rule, target=target)
    dropping = exact.dropping(result.cell.settings, target, share)
    return [(judged(trials, exact), judged(trials, dropping)) for trials in result.searches]


def replay(folder: Path, share: float) -> None:
    print(
        "Study | Searches | Lost their winner | Largest shift of a gain | Steps / exact pruning's"
    )
    for study in sorted(folder.iterdir()):
        if not (results := Results.read(Folder(study))).finished:
            continue
        pairs, shifts = [], []
        for target in targets(results):
            cells = [both_ways(result, target, share) for result in results.cells]
            plain, echoing = (
                sum(y.fresh for _, y in x) / sum(y.fresh for y, _ in x) for x in cells
            )
            shifts.append(abs(plain / echoing - 1) if math.isfinite(plain + echoing) else math.inf)
            pairs += [pair for cell in cells for pair in cell]
        lost = sum(exact.winner != dropping.winner for exact, dropping in pairs)
        steps = statistics.fmean(dropping.steps / exact.steps for exact, dropping in pairs)
        print(f"{study.name} | {len(pairs)} | {lost} | {max(shifts):.1%} | {steps:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    running, replaying = commands.add_parser("run"), commands.add_parser("replay")
    running.add_argument("data", type=Path)
    for command in (running, replaying):
        command.add_argument("folder", type=Path)
    running.add_argument("--seed", type=int, default=0)
    running.add_argument("names", nargs="*")
    replaying.add_argument("--share", type=float, default=FAR_BEHIND)
    given = parser.parse_args()
    if given.command == "run":
        run(given.data, given.folder, given.names, given.seed)
    else:
        replay(given.folder, given.share)


if __name__ == "__main__":
    main()
