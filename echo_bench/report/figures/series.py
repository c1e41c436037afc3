"""What each figure shows, as rows of plain data. A figure draws these rows and nothing else.

Every row has a `panel`. Those of a cell have its `series` and its arm's `place`.
"""

import math
from collections.abc import Iterator
from typing import Any

from echo_bench.config.space import extremes
from echo_bench.echoing.policy import name_of
from echo_bench.report import coverage, paper
from echo_bench.report.comparison import mean_reads, uncached_reads
from echo_bench.report.results import CellResult, Results
from echo_bench.report.statistics import spread

Row = dict[str, Any]
Rows = Iterator[Row]

_MOST_PANELS = 24


def gains(results: Results) -> Rows:
    """Each arm against its baseline: the estimate with its interval, and then each search."""
    cells = [x for x in results.cells if x.echoes and results.baseline(x)]
    confirmed = results.has_target and any(any(x.reruns) for x in cells)
    for group in dict.fromkeys(map(results.group, cells)):
        for column, reruns in [
            ("fresh_examples", False),
            *[("fresh_examples", True), ("seconds", True)] * confirmed,
        ]:
            for result in (x for x in cells if results.group(x) == group):
                yield from _gain(results, result, column, reruns=reruns)


def _gain(results: Results, result: CellResult, column: str, *, reruns: bool) -> Rows:
    baseline = results.baseline(result)
    assert baseline
    against, pair = _name(results, baseline), (baseline, result)
    if results.has_target:
        value, interval = results.gain(result, column, reruns=reruns)
        costs = (x.costs(column, reruns=reruns) for x in pair)
        searches = [plain / own for plain, own in zip(*costs, strict=False)]
        quantity = f"Gain over {against} in {column.replace('_', ' ')}" + ", on new seeds" * reruns
    else:
        value, interval = results.difference(result)
        values = (x.column(result.metric_column) for x in pair)
        searches = [own - plain for plain, own in zip(*values, strict=False)]
        quantity = f"Best {result.rule.metric.replace('_', ' ')}, less that of {against}"
    line = named(results, result) | {"quantity": quantity, "no_gain": int(results.has_target)}
    counted = results.has_target and column != "seconds"
    low, high = interval or (None, None)
    ideal = result.factor_of(reruns=reruns) if counted and value else None
    yield line | {"search": None, "mean": value, "low": low, "high": high, "ideal": ideal}
    for search, each in enumerate(searches if value is not None else ()):
        yield line | {"search": search, "mean": each}


def arms(results: Results) -> Rows:
    """Each cell's fresh examples to the target, beside the ideal of baseline / factor."""
    for result in results.cells if results.has_target else ():
        row = named(results, result) | spread(result.column("fresh_examples"))
        ideal = _baseline_mean(results, result, "fresh_examples") if result.echoes else None
        reached = f"{len(result.winners)} of {len(result.searches)} reached"
        yield row | {
            "ideal": ideal and ideal / result.factor,
            "paper": _papers(results, result),
            "note": None if result.complete else reached,
        }


def quality(results: Results) -> Rows:
    for result in () if results.has_target else results.cells:
        values = spread(result.column(result.metric_column))
        yield named(results, result) | values | {"paper": _papers(results, result)}


def wall_time(results: Results) -> Rows:
    """The fresh examples of each search's median rerun, and beside them their seconds."""
    timed = [result for result in results.cells if results.has_target and any(result.reruns)]
    for group in dict.fromkeys(map(results.group, timed)):
        for column, quantity in (("fresh_examples", "Fresh examples"), ("seconds", "Seconds")):
            for result in (each for each in timed if results.group(each) == group):
                values, misses = result.costs(column, reruns=True), result.rerun_hits(column)[1]
                # Time can fall with the reads only where it is spent on reading.
                bound = column != "seconds" or all(x.streamed for xs in result.reruns for x in xs)
                baseline = results.baseline(result) if result.echoes and bound else None
                ideal = baseline and spread(baseline.costs(column, reruns=True))["mean"]
                row = named(results, result) | spread(values)
                yield row | {
                    "quantity": f"{quantity} to target",
                    "ideal": ideal / result.factor if ideal and result.fixed_factor else None,
                    "note": f"{misses} missed" if misses else None,
                }


def against_factor(results: Results, column: str) -> Rows:
    """A line for each place, which starts at the baseline."""
    done = [x for x in results.cells if results.has_target and x.complete and x.echoes]
    started = set()
    for result in done:
        name = _name(results, result, factor=not result.fixed_factor)
        line = named(results, result) | {"series": name}
        baseline = results.baseline(result)
        if baseline and baseline.complete and (key := (line["panel"], name)) not in started:
            started.add(key)
            start = {"x": 1.0, **spread(baseline.column(column))}
            yield named(results, baseline) | start | {"ideal": start["mean"]}
            if result.fixed_factor:
                yield line | {"x": 1.0, "mean": start["mean"]}
        ideal = _baseline_mean(results, result, column)
        counts = column == "fresh_examples"
        yield line | {
            "x": result.factor,
            **spread(result.column(column)),
            "ideal": ideal and (ideal / result.factor if counts else ideal),
            "paper": _papers(results, result) if counts else None,
        }


def policies(results: Results) -> Rows:
    """Reads against the factor, with a line for each policy and each size of its buffer."""
    done = [x for x in results.cells if results.has_target and x.complete and x.fixed_factor]
    echoing = [x for x in done if x.echoes]
    sized = "buffer_size" in results.study.studied
    if not (sized or len({name_of(x.arm.policy) for x in echoing}) > 1):
        return
    for result in done if echoing else ():
        name = _name(results, result, factor=not result.echoes, but="buffer_size")
        if sized and result.arm.sized_by == "buffer_size" and result.echoes:
            name += f", buffer {result.cell.settings.buffer_size:,}"
        rivals = [x for x in done if x.cell.arm == result.cell.arm and not x.echoes]
        rivals = [
            x for x in rivals if len({results.group(y, "buffer_size") for y in (x, result)}) == 1
        ]
        if result.echoes or result is min(rivals, key=mean_reads):
            row = named(results, result, but="buffer_size") | {"series": name, "x": result.factor}
            yield row | spread(uncached_reads(result) if result.echoes else result.column("reads"))


def against_setting(results: Results, key: str) -> Rows:
    """A line for each arm, if the study varies this setting."""
    for result in results.cells if results.has_target and key in results.study.studied else ():
        reads_it = {
            "batch_buffer_size": result.arm.where.whole_batches,
            "buffer_size": result.arm.sized_by == "buffer_size",
        }.get(key, True)
        if result.complete and reads_it:
            row = named(results, result, but=key) | {"x": result.cell.settings.value(key)}
            row |= spread(result.column("fresh_examples"))
            yield row | {"paper": _papers(results, result)}


def hyperparameters(results: Results) -> Rows:
    """Each trial's objective against each tuned value.

    Pruned trials are censored. Where there are any, all trials show their best value up to the
    count of their search's winner.
    """
    counts = results.has_target and not any(x.statuses["pruned"] for x in results.cells)
    best = f"Best {results.cells[0].rule.metric.replace('_', ' ')}"
    quantity = f"{best} by the winner's count" if results.has_target else best
    tuned = {x.cell.name: _tuned(x) for x in results.cells}
    panels = {(results.group(x), name) for x in results.cells for name in tuned[x.cell.name]}
    for result in results.cells:
        line = named(results, result)
        line["quantity"] = "Fresh examples to target" if counts else quantity
        many = len(panels) > _MOST_PANELS
        line["panel"] = result.cell.settings.optimizer if many else results.group(result)
        for trials, outcome in zip(result.searches, result.outcomes, strict=True):
            leader = outcome.leader
            limit = leader.at("fresh_examples") if leader and results.has_target else math.inf
            for trial in (each for each in trials.values() if each.status != "failed"):
                status = "winner" if leader and leader.trial is trial else trial.status
                y = (
                    result.at_hit(trial, "fresh_examples")
                    if counts
                    else result.best_value(trial, limit)
                )
                row = {"y": None if y == math.inf else y, "status": status}
                for name, scaling in tuned[result.cell.name].items():
                    if (x := result.point(trial).get(name)) is not None:
                        yield line | {"hyperparameter": name, "scaling": scaling, "x": x} | row


def best_of_k(results: Results) -> Rows:
    for result in results.cells:
        for k, value in (coverage.best_of_k(result) or {}).items():
            yield named(results, result) | {"x": k, "mean": value}


def place(result: CellResult) -> str:
    """What a cell's colour stands for."""
    return "memory" if result.arm.sized_by == "memory" else result.arm.where.value


def named(results: Results, result: CellResult, but: str = "") -> Row:
    rule = result.rule
    goal = "" if rule.target is None else f" to {rule.metric.replace('_', ' ')} {rule.target:g}"
    panel = ", ".join(filter(None, [results.study.workload + goal, results.group(result, but)]))
    return {
        "panel": panel,
        "series": _name(results, result, but=but),
        "place": place(result),
    }


def _name(results: Results, result: CellResult, factor: bool = True, but: str = "") -> str:
    """An arm, with the settings of its echo that are not the usual ones."""
    settings = result.cell.settings
    name = (result.alias or result.cell.arm) if factor else result.cell.arm.rpartition(":")[0]
    parts = [name, "spaced"] if settings.spaced and "spaced" not in name else [name]
    if settings.batch_buffer_size > 1 and but != "batch_buffer_size":
        parts.append(f"buffer {settings.batch_buffer_size}")
    if settings.memory and "memory" in results.study.studied:
        parts.append(f"keeps {settings.memory}")
    if settings.max_factor and "max_factor" in results.study.studied:
        parts.append(f"up to {settings.max_factor}")
    return name if name == result.label and result.alias else ", ".join(parts)


def _baseline_mean(results: Results, result: CellResult, column: str) -> float | None:
    baseline = results.baseline(result)
    return spread(baseline.column(column))["mean"] if baseline and baseline.complete else None


def _papers(results: Results, result: CellResult) -> float | None:
    found = paper.reference(results.study.workload, result) or paper.Reference()
    return found.count.mean if found.count else found.best_value


def _tuned(result: CellResult) -> dict[str, str]:
    """The scaling of each name that the space varies."""
    scalings = {name: spec["scaling"] for name, spec in coverage.ranges(result).items()}
    values = extremes(result.cell.settings.space)
    return {name: scalings.get(name, "points") for name, x in values.items() if len(set(x)) > 1}
