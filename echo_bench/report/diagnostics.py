"""What a reader should know before trusting a study, each with what to change."""

import bisect
import json
import math
import re
import shlex
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from echo_bench.errors import format_bytes
from echo_bench.report.comparison import Comparison, comparisons, fits_in_memory
from echo_bench.report.results import CellResult, Results, grouped
from echo_bench.settings import GOALS, Space
from echo_bench.study.records import Trial
from echo_bench.tuning.rule import Rule, Winner

# A name in the space, and "min" or "max".
Edge = tuple[str, str]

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
# The winners' mean distance from an edge, as a share of the range, below which they are near it.
# Few winners land near one by chance, so they must be nearer.
_NEAR, _NEAR_FOR_MANY = {1: 0.1, 2: 0.1, 3: 0.13, 4: 0.17}, 0.2
_SHARES = ("_factor", "momentum", "beta1", "beta2", "beta_1", "beta_2", "smoothing", "dropout_rate")
# A stored Python call shows an object as its name in angle brackets. No command can give one.
_CALL_WITH_OBJECT = re.compile(r"echo_bench\.\w+\((.*[ =\[])?<")
# The workload's or the study's file in a command. An optimizer's comes after an equals sign.
_FILE = re.compile(r"""'([^'=]+\.py)'|(?<!\S)([^\s'=]+\.py)(?!\S)""")


def warnings(results: Results) -> list[str]:
    """One sentence for each problem of cells, naming those that have it."""
    problems = [(result, text) for result in results.cells for text in _problems(results, result)]
    problems += [*_edges(results), *_changed_conclusions(results)]
    sentences = []
    for problem, cells in grouped(problems, lambda pair: pair[1]).items():
        every = len(cells) == len(results.cells) > 1
        labels = "Every cell" if every else ", ".join(result.label for result, _ in cells)
        sentences.append(f"{labels}: {problem}")
    if results.damaged:
        sentences.append(
            f"{len(results.damaged)} stored trial(s) cannot be read, such as {results.damaged[0]}. "
            "Run the sweep again to replace them."
        )
    return sentences


def objections(results: Results) -> list[str]:
    """What a sceptic would ask of the comparison as a whole."""
    rule, found = results.rule, []
    if (goal := GOALS.get(rule.metric, rule.goal)) != rule.goal:
        found.append(
            f"The goal is {rule.goal}, but {rule.metric} improves the other way. Run a new study "
            f"with --set {results.key('goal')}={goal}."
        )
    if not results.equal_looks and any(x.echoes for x in results.cells):
        found.append(
            "The study evaluates by steps (eval_every), so echoing arms had more looks at the "
            "validation set, and more chances to be lucky. To measure at equal looks, "
            + _for_equal_looks(results)
        )
    if any(x.cell.settings.halving for x in results.cells):
        found.append(
            "Halving stopped the trials that were behind early on, so a slow starter may have "
            "been the best. For figures to publish, run a new study without it."
        )
    for comparison in comparisons(results):
        found += _weak_baseline(results, comparison)
    return list(dict.fromkeys(found))


def notes(results: Results) -> list[str]:
    """What was not checked, and how to check it."""
    found = []
    baselines = (x.pair[0] for x in comparisons(results) if not any(y.arm.cached for y in x.cells))
    if any(_passes(x) > 1 and not fits_in_memory(results, x) for x in baselines):
        found.append(
            "If the baseline read examples again, a cache would save reads. --arms cache adds one."
        )
    if any(result.statuses["pruned"] for result in results.cells):
        found.append(
            "Pruned trials stopped early, so telling whether there were enough trials needs "
            "--no-prune."
        )
    tuned = any(result.rule.trials > 1 and result.winners for result in results.cells)
    if tuned and not results.study.config.extent.confirm:
        found.append("A winner is partly lucky. --confirm 3 reruns it on new seeds.")
    return found


def best_of_k(result: CellResult) -> dict[int, float]:
    """What a search of k trials would have found, by a bootstrap within each search.

    That is fresh examples, where a miss counts as the budget, or without a target the best value.
    It is unknown if a trial was pruned: such a trial might have come second, or last.
    """
    rule = result.rule
    if result.statuses["pruned"] or not result.complete or rule.trials < 2:
        return {}

    def cost(trial: Trial) -> float | None:
        if rule.target is None:
            return min((-rule.merit(value) for value in rule.values(trial)), default=None)
        row = rule.first_hit(trial)
        return result.cell.settings.budget if row is None else trial.position(row)[0]

    costs = [
        [x for index in range(outcome.length) if (x := cost(trials[index])) is not None]
        for trials, outcome in zip(result.searches, result.outcomes, strict=True)
    ]
    sign = 1 if rule.target is not None else -rule.merit(1)
    sizes = sorted(
        {rule.trials // 2, rule.trials, *(2**n for n in range(rule.trials.bit_length()))}
    )
    return {k: sign * statistics.fmean(expected_least(each, k) for each in costs) for k in sizes}


def expected_least(values: list[float], draws: int) -> float:
    """The mean of the least of `draws` values drawn with replacement: an exact bootstrap."""
    above = (np.arange(len(values), -1, -1) / len(values)) ** draws
    return float(np.sort(values) @ -np.diff(above))


def _problems(results: Results, result: CellResult) -> Iterator[str]:
    if failed := [trial for trial in result.trials if trial.status == "failed"]:
        cause = (failed[0].error or "").strip().rpartition("\n")[2]
        yield f"trials failed ({cause}). Mend the cause and run the same command again."
    if result.finished < len(result.searches):
        yield "some searches are unfinished. `echo-bench status` shows what is left to run."
    elif results.reruns_due(result):
        yield "some winners have not been rerun. Run the sweep again to finish them."
    if set(result.statuses) == {"diverged"}:
        yield "every trial diverged. Lower the learning rate, or its range in the search space."
        return
    yield from _misses(result)
    yield from _tuning(result)
    if results.has_target:
        yield from _too_coarse(result)
        yield from _doubtful_gain(results, result)


def _misses(result: CellResult) -> Iterator[str]:
    rule, searches = result.rule, len(result.searches)
    if misses := result.finished - len(result.winners):
        if rule.target is None or (best := result.best_value()) is None:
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
    if rule.target is not None and result.rerun_misses:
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
    if best := best_of_k(result):
        half, whole = best[rule.trials // 2], best[rule.trials]
        most = _MOST_IMPROVED_BY_TRIALS if rule.target is None else _MOST_SAVED_BY_TRIALS
        if abs(half - whole) > most * abs(half):
            yield (
                f"there are too few trials: the best of {rule.trials} is still over {most:.0%} "
                f"better than the best of {rule.trials // 2}. Use --trials {2 * rule.trials}."
            )


def _too_coarse(result: CellResult) -> Iterator[str]:
    cell, rule, target = result.cell, result.rule, result.cell.settings.target
    gaps = sum(_gap_before(result, x) for x in result.winners)
    if any(winner.row == 0 for winner in result.winners):
        yield (
            "a winner met the target at its first evaluation, so nobody knows how much sooner it "
            "got there. Check the metric and its goal, choose a harder target, or lower the budget."
        )
    elif cell.full_looks and result.winners and rule.trials > 1 and rule.target != target:
        yield (
            f"looks that could not meet {target:g} ended early, so this target is "
            "timed only by the full ones, which lie 20% apart. For finer figures, run a new study "
            "with this target."
        )
    elif gaps > _MOST_BETWEEN_EVALUATIONS * sum(result.column("step")):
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


def _gap_before(result: CellResult, winner: Winner) -> float:
    """The steps since the look before the one that won, which may have left no row."""
    step, fresh, counts = winner.at("step"), winner.at("fresh_examples"), result.cell.evaluations
    if not result.cell.full_looks:
        return step - winner.trial.curve["step"][winner.row - 1]
    return step * (1 - counts[max(bisect.bisect(counts, fresh) - 2, 0)] / fresh)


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
    counts = ["fresh_examples", *["reads"] * (result.arm.sized_by == "buffer_size")]
    most = {
        x: max(results.gain(result, y, reruns=x).value or 0 for y in counts) for x in (False, True)
    }
    if any(round(gain, 2) > round(result.factor_of(reruns=x), 2) for x, gain in most.items()):
        yield (
            "the gain is above the echo factor, as if a repeat were worth more than a fresh "
            "example. Suspect luck, or a baseline that is badly tuned or short of steps: add "
            "searches and trials, and try a smaller batch without echoing."
        )


def _edges(results: Results) -> Iterator[tuple[CellResult, str]]:
    """Cells with one space get one wider space, since their searches must stay paired."""
    near = (x for x in results.cells if any(_near_edges(x)))
    for cells in grouped(near, lambda x: repr(x.cell.settings.space)).values():
        edges = {edge for result in cells for edge in _near_edges(result)}
        wider = json.dumps(widened(cells[0].cell.settings.space, edges))
        ends = {"min": "bottom", "max": "top"}
        places = " or ".join(f"the {ends[end]} of {name}'s range" for name, end in sorted(edges))
        # --space would give every optimizer of a grid this one's space.
        alone = ", in a study of this optimizer alone," * results.varies("optimizer")
        problem = (
            f"the winners lie near an edge of the space, {places}, so better points may lie "
            f"beyond. Try{alone} --space {shlex.quote(wider)}"
        )
        yield from ((result, problem) for result in cells)


def _near_edges(result: CellResult) -> Iterator[Edge]:
    """The edges that the winners lie near, and that could be moved."""
    space, near = result.cell.settings.space, _NEAR.get(len(result.winners), _NEAR_FOR_MANY)
    points = [result.point(winner.trial) for winner in result.winners]
    for name, spec in space.items() if points and isinstance(space, dict) else ():
        if "min" in spec and all(name in point for point in points):
            low, high = (_scaled(spec, spec[end]) for end in ("min", "max"))
            place = (statistics.fmean(_scaled(spec, x[name]) for x in points) - low) / (high - low)
            end = "min" if place < 0.5 else "max"
            if min(place, 1 - place) < near and _moved(name, spec, end) != spec[end]:
                yield name, end


def widened(space: Space, edges: set[Edge]) -> Space:
    """The space with each of these edges moved out by half its range."""
    assert isinstance(space, dict), "A list of points has no edges."
    return {
        name: spec | {end: _moved(name, spec, end) for other, end in edges if other == name}
        for name, spec in space.items()
    }


def _scaled(spec: Mapping[str, object], value: float) -> float:
    if spec["scaling"] == "linear":
        return value
    return math.log(value) if spec["scaling"] == "log" else -math.log(1 - value)


def _moved(name: str, spec: Mapping[str, Any], end: str) -> float:
    half = (_scaled(spec, spec["max"]) - _scaled(spec, spec["min"])) / 2
    place = _scaled(spec, spec[end]) + (half if end == "max" else -half)
    if spec["scaling"] == "one_minus_log":
        value = round(1 - float(f"{math.exp(-place):.2g}"), 12)
    else:
        value = float(f"{math.exp(place) if spec['scaling'] == 'log' else place:.2g}")
    value = min(value, 1) if name.endswith(_SHARES) else value
    value = max(value, 0) if spec["min"] >= 0 else value
    if spec.get("type") == "integer":
        value = max(round(value), min(spec["min"], 1))
    return max(value, spec["max"]) if end == "max" else min(value, spec["min"])


def _changed_conclusions(results: Results) -> Iterator[tuple[CellResult, str]]:
    """What is different at a target that is a little easier or harder."""
    problem = (
        "the conclusion depends on the target. At {:.4g} {}. Report both, with `report --target`, "
        "or add searches."
    ).format
    for direction in (-1, 1):
        moved = results.with_rules(partial(_moved_rule, results, direction))
        gains = [
            (old, new.rule.target, was, now)
            for old, new in zip(results.cells, moved.cells, strict=True)
            if old.echoes and new.rule != old.rule
            if (was := results.gain(old).value) and (now := moved.gain(new).value)
        ]
        for group in grouped(gains, lambda each: results.group(each[0])).values():
            for result, target, was, now in group:
                if (was - 1) * (now - 1) < 0 and max(was / now, now / was) > _MATERIAL**2:
                    yield result, problem(target, f"its gain is {now:.2f} and not {was:.2f}")
            best, target, best_was, best_now = max(group, key=lambda each: each[2])
            rival, _, rival_was, rival_now = max(group, key=lambda each: each[3])
            if rival_now > _MATERIAL * best_now and best_was > _MATERIAL * rival_was:
                yield best, problem(target, f"{rival.label} is the best arm, and not this one")


def _moved_rule(results: Results, direction: int, result: CellResult) -> Rule:
    """The target is made harder only as far as trials went on."""
    rule, baseline, earlier = result.rule, results.baseline(result), []
    for winner in baseline.winners if baseline and baseline.complete else ():
        curve, limit = winner.curve, _EARLIER * winner.at("step")
        pairs = zip(curve["step"], curve[result.metric_column], strict=True)
        earlier += sorted(rule.merit(x) for step, x in pairs if step <= limit)[-1:]
    if rule.target is None or not earlier:
        return rule
    merit, stop = rule.merit(rule.target), result.cell.settings.stop_value
    moved = merit + direction * (merit - statistics.fmean(earlier))
    if result.cell.settings.objective == "fresh_examples" and stop is not None:
        moved = min(moved, rule.merit(stop))
    return replace(rule, target=rule.merit(moved))


def _passes(result: CellResult) -> float:
    """How often the winners read their data. It is infinite if the data's size is unknown."""
    size = result.cell.train_examples
    return result.mean_cost("reads") / size if size else math.inf


def _weak_baseline(results: Results, comparison: Comparison) -> Iterator[str]:
    baseline, best = comparison.pair
    uncached = not baseline.arm.cached or baseline.cell.settings.shards > 1
    if _passes(baseline) > 1 and fits_in_memory(results, baseline) and uncached:
        size = baseline.cell.train_examples or 0
        remedy = "A cache would read each once, so add that baseline: --arms cache."
        if any(x.arm.cached for x in comparison.cells):
            remedy = (
                "Each data shard has a cache of its own, so one that all shared would read less."
            )
        yield (
            f"The baseline passed {_passes(baseline):.1f} times over {size:,} examples "
            f"({format_bytes(size * (baseline.cell.example_bytes or 0))}), which would fit in "
            f"memory. {remedy}"
        )
    key, size = results.key("batch_size"), baseline.cell.settings.batch_size
    if all(x.cell.settings.batch_size == size for x in comparison.cells if x.arm.is_baseline):
        yield (
            "The batch size was never varied, and without echoing a smaller batch often needs "
            f"fewer reads. Try --grid {key}={max(size // 4, 1)},{size} in a new study."
        )
    key = results.key("batch_buffer_size" if best.arm.where.whole_batches else "buffer_size")
    sizes = {x.cell.settings.value(key) for x in comparison.cells if x.cell.arm == best.cell.arm}
    if len(sizes) == 1 and best.arm.sized_by == "buffer_size":
        yield (
            "The buffer's size was never varied, and it can matter more than the factor. "
            f"Try --grid {key}={min(sizes)},{8 * min(sizes)} in a new study."
        )


def _for_equal_looks(results: Results) -> str:
    """The same study in a new folder, made from its config: its commands may each hold a part."""
    study, config, extent = results.study, results.study.config, results.study.config.extent
    steps, stored = results.key("eval_every"), config.as_dict()
    if any(map(_CALL_WITH_OBJECT.match, study.commands)):
        return f"make the same call with {steps}=None and a new `out`."
    paths = {results.key(kind): files for kind, files in config.files.items()}

    def spelt(key: str, value: object) -> str:
        if isinstance(value, str):
            return paths.get(key, {}).get(value, value)
        return json.dumps(value, separators=(",", ":"))

    # Of a Python call, only the part before `out` names the workload.
    file = _FILE.search("".join(study.commands[:1]).partition(", out=")[0])
    parts = (arm.rpartition(":") for arm in extent.arms)
    arms = ",".join(spelt(results.key("policy"), name) + "".join(rest) for name, *rest in parts)
    words = ["echo-bench", "sweep", file[1] or file[2] if file else study.workload, "--arms", arms]
    words += ["--trials", str(extent.trials), "--searches", str(extent.searches)]
    words += ["--confirm", str(extent.confirm)] if extent.confirm else []
    words += ["--confirm-full"] if extent.confirm_full else []
    for key, values in (x for x in extent.grid.items() if x[0] != steps):
        words += ["--grid", f"{key}={','.join(spelt(key, x) for x in values)}"]
    said = {steps, *extent.grid, *map(results.key, vars(extent))}
    given = {key: stored[key] for key in config.given if key in stored and key not in said}
    if extent.overrides:
        sets = ((x, {k: v for k, v in x["set"].items() if k != steps}) for x in extent.overrides)
        given[results.key("overrides")] = [{**x, "set": kept} for x, kept in sets if kept]
    for key, value in (given | {steps: "none"}).items():
        words += ["--set", f"{key}={spelt(key, value)}"]
    return "run: " + shlex.join([*words, "--out", f"{results.where}-equal-looks"])
