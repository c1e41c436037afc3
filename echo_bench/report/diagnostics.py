"""What a reader should know before trusting a study, each with what to change."""

from collections.abc import Iterator

from echo_bench.report.results import CellResult, Results

# With fewer evaluations before a win, the interval between them sets a cell's figure.
_LEAST_EVALUATIONS = 3
_MOST_READS_PER_FRESH = 1.5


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
        yield "some searches are unfinished. `echo-bench status` shows what is left to run."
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
    if results.has_target:
        yield from _too_coarse(result)
    if results.has_target and results.baseline(result) is None and rule.trials > 1:
        yield "there is no baseline, so no gain. Add the arm none."


def _too_coarse(result: CellResult) -> Iterator[str]:
    if any(winner.row + 1 < _LEAST_EVALUATIONS for winner in result.winners):
        yield (
            "a winner met the target within its first two evaluations, so the figures tell more "
            "about eval_every than about echoing. Lower eval_every, or choose a harder target."
        )
    if sum(result.column("reads")) > _MOST_READS_PER_FRESH * sum(result.column("fresh_examples")):
        yield (
            "filling the buffer took over half as many reads again as the fresh examples count, so "
            "the gain overstates what is saved. Lower buffer_size, or choose a harder target."
        )
