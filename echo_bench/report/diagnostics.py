"""What a reader should know before trusting a study, each with what to change."""

import json
import shlex
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from echo_bench.report import coverage
from echo_bench.report.results import CellResult, Results
from echo_bench.tuning.rule import Rule

_MOST_DIVERGED = 0.3
# Twice the trials may save this share of the fresh examples, or improve a metric by this share.
_MOST_SAVED_BY_TRIALS, _MOST_IMPROVED_BY_TRIALS = 0.15, 0.01
# With a larger share of a win's steps since the evaluation before it, that gap sets the figure.
_MOST_BETWEEN_EVALUATIONS = 1 / 8
_MOST_READS_PER_FRESH = 1.25
# A slightly easier target is what the baseline's winners had met by this share of their steps.
_EARLIER = 0.8
# A gain changes sides, or an arm overtakes the best, only by more than this ratio.
_MATERIAL = 1.1
_COUNTS = ("fresh_examples", "reads")


def warnings(results: Results) -> list[str]:
    """One sentence for each problem, naming the cells that have it."""
    problems = [(result, text) for result in results.cells for text in _problems(results, result)]
    problems += _edges(results)
    remedy = "Report both, with `report --target`, or add searches."
    for result, target, change in _changed_conclusions(results):
        problem = f"the conclusion depends on the target. At {target:.4g} {change}. {remedy}"
        problems.append((result, problem))
    found: dict[str, list[str]] = {}
    for result, problem in problems:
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


def notes(results: Results) -> list[str]:
    """What was not checked, and how to check it."""
    found = []
    if any(result.statuses["pruned"] for result in results.cells):
        found.append(
            "Pruned trials stopped early, so telling whether there were enough trials needs "
            "--no-prune."
        )
    tuned = any(result.rule.trials > 1 and result.winners for result in results.cells)
    if tuned and not results.study.config.extent.confirm:
        found.append("A winner is partly lucky. --confirm 3 reruns it on new seeds.")
    return found


def _problems(results: Results, result: CellResult) -> Iterator[str]:
    yield from _unfinished(results, result)
    if set(result.statuses) == {"diverged"}:
        yield "every trial diverged. Lower the learning rate, or its range in the search space."
        return
    yield from _misses(result)
    yield from _tuning(result)
    if results.has_target:
        yield from _too_coarse(result)
        yield from _doubtful_gain(results, result)


def _unfinished(results: Results, result: CellResult) -> Iterator[str]:
    if result.statuses["failed"]:
        error = next(trial.error for trial in result.trials if trial.status == "failed") or ""
        cause = error.strip().rpartition("\n")[2]
        yield f"trials failed ({cause}). Mend the cause and run the same command again."
    if result.finished < len(result.searches):
        yield "some searches are unfinished. `echo-bench status` shows what is left to run."
    elif results.reruns_due(result):
        yield "some winners have not been rerun. Run the sweep again to finish them."


def _misses(result: CellResult) -> Iterator[str]:
    rule, searches = result.rule, len(result.searches)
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
    _, missed = result.rerun_hits("fresh_examples")
    if rule.target is not None and missed:
        yield (
            "a winner missed the target on a new seed, so it won partly by luck. Quote the "
            "reruns, and raise the budget or ease the target."
        )


def _tuning(result: CellResult) -> Iterator[str]:
    rule = result.rule
    if any(not outcome.due and outcome.sound < rule.trials for outcome in result.outcomes):
        yield (
            f"so many trials diverged that a search has fewer than {rule.trials} sound ones. "
            "Lower the top of the learning rate's range."
        )
    elif result.statuses["diverged"] > _MOST_DIVERGED * len(result.trials):
        yield (
            f"over {_MOST_DIVERGED:.0%} of the trials diverged, so much of the space is wasted. "
            "Lower the top of the learning rate's range, or add a warm-up."
        )
    if best := coverage.best_of_k(result):
        half, whole = best[rule.trials // 2], best[rule.trials]
        most = _MOST_IMPROVED_BY_TRIALS if rule.target is None else _MOST_SAVED_BY_TRIALS
        if abs(half - whole) > most * abs(half):
            yield (
                f"there are too few trials: the best of {rule.trials} is still over {most:.0%} "
                f"better than the best of {rule.trials // 2}. Use --trials {2 * rule.trials}."
            )


def _edges(results: Results) -> Iterator[tuple[CellResult, str]]:
    """Cells with one space get one wider space, since their searches must stay paired."""
    by_space: dict[str, list[tuple[CellResult, list[coverage.Edge]]]] = {}
    for result in results.cells:
        if edges := coverage.near_edges(result):
            by_space.setdefault(repr(result.cell.settings.space), []).append((result, edges))
    for cells in by_space.values():
        every = {edge for _, edges in cells for edge in edges}
        wider = json.dumps(coverage.widened(cells[0][0].cell.settings.space, every))
        ends = {"min": "bottom", "max": "top"}
        places = " or ".join(f"the {ends[end]} of {name}'s range" for name, end in sorted(every))
        # --space would give every optimizer of a grid this one's space.
        alone = ", in a study of this optimizer alone," * ("optimizer" in results.study.studied)
        problem = (
            f"the winners lie near an edge of the space, {places}, so better points may lie "
            f"beyond. Try{alone} --space {shlex.quote(wider)}"
        )
        yield from ((result, problem) for result, _ in cells)


def _too_coarse(result: CellResult) -> Iterator[str]:
    if not result.winners:
        return
    if any(winner.row == 0 for winner in result.winners):
        yield (
            "a winner met the target at its first evaluation, so nobody knows how much sooner it "
            "got there. Check the metric and its goal, choose a harder target, or lower the budget."
        )
    elif sum(x.at("step") - x.trial.curve["step"][x.row - 1] for x in result.winners) > (
        _MOST_BETWEEN_EVALUATIONS * sum(result.column("step"))
    ):
        finer = "Lower eval_every" if result.cell.settings.eval_every else "Use a smaller batch"
        yield (
            "the winners met the target within a few evaluations, so the interval between those "
            f"blurs the figures. {finer}, or choose a harder target."
        )
    if sum(result.column("reads")) > _MOST_READS_PER_FRESH * sum(result.column("fresh_examples")):
        yield (
            "filling the buffer added over a quarter to the reads, and fresh examples leave that "
            "out, so the gain overstates what is saved. Quote the read gain, lower buffer_size, "
            "or choose a harder target."
        )


def _doubtful_gain(results: Results, result: CellResult) -> Iterator[str]:
    if results.baseline(result) is None and result.rule.trials > 1:
        yield "there is no baseline, so no gain. Add the arm none."
    gain, interval = results.gain(result)
    if gain is None or not result.echoes:
        return
    if interval is None:
        yield "one search gives no interval, so the gain may be luck. Use --searches 5."
    elif interval[0] <= 1 <= interval[1] and result.factor > 1:
        yield (
            "the gain's interval includes 1, so echoing may not help here. More searches would "
            f"tell: --searches {2 * len(result.searches)}."
        )
    # A policy with a memory also saves reads as a cache does.
    counts = _COUNTS if result.arm.sized_by == "buffer_size" else ["fresh_examples"]
    if any(
        round(results.gain(result, count, reruns=reruns)[0] or 0, 2)
        > round(result.factor_of(reruns=reruns), 2)
        for count in counts
        for reruns in (False, True)
    ):
        yield (
            "the gain is above the echo factor, as if a repeat were worth more than a fresh "
            "example. Suspect luck, or a baseline that is badly tuned or short of steps: add "
            "searches and trials, and try a smaller batch without echoing."
        )


def _changed_conclusions(results: Results) -> Iterator[tuple[CellResult, float, str]]:
    """A cell, a target a little easier or harder, and what is different there."""
    for direction in (-1, 1):
        moved = results.with_rules(partial(_moved_rule, results, direction))
        for before, after in zip(results.groups().values(), moved.groups().values(), strict=True):
            gains = [
                (old, new.rule.target or 0, was, now)
                for old, new in zip(before, after, strict=True)
                if old.echoes and new.rule != old.rule
                if (was := results.gain(old)[0]) and (now := moved.gain(new)[0])
            ]
            for result, target, was, now in gains:
                if (was - 1) * (now - 1) < 0 and max(was / now, now / was) > _MATERIAL**2:
                    yield result, target, f"its gain is {now:.2f} and not {was:.2f}"
            if gains:
                best, target, best_was, best_now = max(gains, key=lambda each: each[2])
                rival, _, rival_was, rival_now = max(gains, key=lambda each: each[3])
                if rival_now > _MATERIAL * best_now and best_was > _MATERIAL * rival_was:
                    yield best, target, f"{rival.label} is the best arm, and not this one"


def _moved_rule(results: Results, direction: int, result: CellResult) -> Rule:
    """The target is made harder only as far as trials went on."""
    rule, baseline = result.rule, results.baseline(result)
    if rule.target is None or not (baseline and baseline.complete):
        return rule
    earlier = []
    for winner in baseline.winners:
        curve, limit = winner.curve, _EARLIER * winner.at("step")
        pairs = zip(curve["step"], curve[result.metric_column], strict=True)
        earlier += sorted(rule.merit(x) for step, x in pairs if step <= limit)[-1:]
    if not earlier:
        return rule
    merit = rule.merit(rule.target)
    moved = merit + direction * (merit - statistics.fmean(earlier))
    stop = result.cell.settings.stop_value
    if result.cell.settings.objective == "fresh_examples" and stop is not None:
        moved = min(moved, rule.merit(stop))
    return replace(rule, target=rule.merit(moved))
