"""What a reader should know before trusting a study, each with what to change."""

from collections.abc import Iterator

from echo_bench.report.results import CellResult, Results


def warnings(results: Results) -> list[str]:
    """One sentence for each problem, naming the cells that have it."""
    found: dict[str, list[str]] = {}
    for result in results.cells:
        for problem in _problems(results, result):
            found.setdefault(problem, []).append(result.label)
    sentences = [
        f"{'Every cell' if len(labels) == len(results.cells) > 1 else ', '.join(labels)}: {problem}"
        for problem, labels in found.items()
    ]
    if results.damaged:
        sentences.append(
            f"{len(results.damaged)} stored trial(s) cannot be read, such as {results.damaged[0]}. "
            "Run the sweep again to replace them."
        )
    return sentences


def _problems(results: Results, result: CellResult) -> Iterator[str]:
    rule, statuses, searches = result.rule, result.statuses, len(result.searches)
    if statuses["failed"]:
        error = next(trial.error for trial in result.trials if trial.status == "failed") or ""
        cause = error.strip().rpartition("\n")[2]
        yield f"trials failed ({cause}). Mend the cause and run the same command again."
    if result.finished < searches:
        yield "some searches are unfinished. Run the same command again to finish them."
    if statuses and set(statuses) == {"diverged"}:
        yield "every trial diverged. Lower the learning rate, or its range in the search space."
        return
    if misses := result.finished - len(result.winners):
        best = result.best_value()
        if rule.target is None or best is None:
            yield f"{misses} of {searches} searches have no winner. Lower the learning rate."
        elif not result.winners:
            yield (
                f"no trial reached the target of {rule.target:g}; the best {rule.metric} was "
                f"{best:.4g}. Raise the budget, ease the target or widen the search space."
            )
        else:
            yield (
                f"{misses} of {searches} searches did not reach the target, so the figures cover "
                "the others only and the gain is unknown. Raise the trials or the budget, or ease "
                "the target."
            )
    if any(not outcome.due and outcome.sound < rule.trials for outcome in result.outcomes):
        yield (
            f"so many trials diverged that a search has fewer than {rule.trials} sound ones. "
            "Lower the top of the learning rate's range."
        )
    if results.has_target and results.baseline(result) is None and rule.trials > 1:
        yield "there is no baseline, so no gain. Add the arm none."
