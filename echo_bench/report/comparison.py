"""Best against best: each arm at its best settings, against the best baseline."""

import statistics
from dataclasses import dataclass
from functools import cached_property

from echo_bench.report.results import CellResult, Results
from echo_bench.settings import DEFAULT_MEMORY, Settings
from echo_bench.values import examples_in


@dataclass(frozen=True)
class Comparison:
    """Cells that learn the same thing: they share their data, variant, metric and target.

    Attributes:
        name: The studied values that tell it from the study's other comparisons.
    """

    name: str
    cells: list[CellResult]

    @cached_property
    def best(self) -> list[CellResult]:
        """For each arm, its cell with the fewest mean reads among those that always won."""
        complete = [x for x in self.cells if x.complete]
        return [
            min((x for x in complete if x.cell.arm == arm), key=self._cost)
            for arm in dict.fromkeys(x.cell.arm for x in complete)
        ]

    @property
    def baseline(self) -> CellResult:
        """The better of `none` and `cache`. A cache that saved nothing is no better."""
        plain = [x for x in self.best if x.arm.is_baseline]
        return min(plain, key=lambda x: (mean_reads(x), x.arm.cached))

    @property
    def echoing(self) -> CellResult:
        return min((x for x in self.best if x.echoes), key=self._cost)

    def fastest(self) -> tuple[CellResult, CellResult] | None:
        """The baseline and the echoing cell whose reruns took the least time."""
        timed = [x for x in self.cells if x.costs("seconds", reruns=True)]
        timed.sort(key=lambda x: statistics.fmean(x.costs("seconds", reruns=True)))
        baseline = next((x for x in timed if x.arm.is_baseline), None)
        echoing = next((x for x in timed if x.echoes), None)
        return (baseline, echoing) if baseline and echoing else None

    def _cost(self, result: CellResult) -> tuple[float, float]:
        """Reads that a policy's memory saved count only if a cache could save them too.

        Steps come second, since caches that hold all the data tie in reads.
        """
        cached = any(x.arm.cached and x.complete for x in self.cells)
        reads = result.column("reads") if cached else uncached_reads(result)
        return statistics.fmean(reads), statistics.fmean(result.column("step"))


def mean_reads(result: CellResult) -> float:
    return statistics.fmean(result.column("reads"))


def fits_in_memory(results: Results, result: CellResult) -> bool:
    """Whether a cell's training data is known to fit the study's `memory`."""
    cell = result.cell
    if not (cell.train_examples and cell.example_bytes):
        return False
    memory = Settings.from_dict(results.study.config.shared).memory
    return cell.train_examples <= (examples_in(memory or DEFAULT_MEMORY, cell.example_bytes) or 0)


def uncached_reads(result: CellResult) -> list[float]:
    """Each winner's reads, had its memory not served those of a later epoch."""
    return list(map(max, result.column("reads"), result.column("fresh_examples")))


def comparisons(results: Results) -> list[Comparison]:
    """Those that have winners on both sides. A baseline counts even if it is hidden."""
    groups: dict[tuple[object, ...], list[CellResult]] = {}
    for x in [*(x for x in results.hidden if x.arm.is_baseline), *results.cells]:
        cell = x.cell
        key = cell.fingerprints.get("data"), cell.settings.variant, x.rule.metric, x.rule.target
        groups.setdefault(key, []).append(x)
    named = (Comparison(_name(results, x) * (len(groups) > 1), x) for x in groups.values())
    return [
        each
        for each in (named if results.has_target else ())
        if any(x.arm.is_baseline for x in each.best) and any(x.echoes for x in each.best)
    ]


def _name(results: Results, cells: list[CellResult]) -> str:
    first = cells[0].cell.settings
    keys = [key for key in results.study.studied if key not in first.echo_keys]
    shared = [k for k in keys if all(x.cell.settings.value(k) == first.value(k) for x in cells)]
    return ", ".join(f"{key}={first.value(key)}" for key in shared)
