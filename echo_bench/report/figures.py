"""Lays plots out as figures, with a panel for each group of cells that share a baseline."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from echo_bench.report import plots, style
from echo_bench.report.results import CellResult, Results

Plot = Callable[[Axes, Sequence[CellResult]], None]
Shows = Callable[[CellResult], bool]

NAMES = ("arms", "factor_fresh_examples", "factor_steps", "curves")
FORMATS = ("png", "pdf")
_COLUMNS = 3


def render(results: Results) -> Iterator[tuple[str, bytes]]:
    """The name and content of each figure file that has something to show."""
    for name, (plot, shows) in _plots(results).items():
        if not any(map(shows, results.cells)):
            continue
        with matplotlib.rc_context(style.STYLE):
            figure = _figure(results, name, plot, shows)
            contents = {suffix: _content(figure, suffix) for suffix in FORMATS}
        yield from ((f"{name}.{suffix}", content) for suffix, content in contents.items())


def _plots(results: Results) -> dict[str, tuple[Plot, Shows]]:
    """Each figure's plot, and the test of whether a cell gives it anything to show."""
    arms = plots.plot_arms if results.has_target else plots.plot_best_values

    def echoes(result: CellResult) -> bool:
        return results.has_target and result.complete and result.arm.factor > 1

    return {
        "arms": (arms, lambda result: bool(result.winners)),
        "factor_fresh_examples": (plots.plot_factors, echoes),
        "factor_steps": (partial(plots.plot_factors, column="step"), echoes),
        "curves": (plots.plot_curves, lambda result: result.best_value() is not None),
    }


def _figure(results: Results, name: str, plot: Plot, shows: Shows) -> Figure:
    groups = results.groups()
    rows = -(-len(groups) // _COLUMNS)
    columns = -(-len(groups) // rows)
    bars = max(map(len, groups.values())) if name == "arms" else 0
    width = max(4.4 if columns == 1 else 3.4, 0.72 * bars + 0.7)
    height = 2.65 + 0.15 * (1 + len(results.study.studied))
    figure = Figure((width * columns, height * rows + 0.45), layout="constrained")
    entries: dict[str, Any] = {}
    shared = None
    for index, (group, cells) in enumerate(groups.items()):
        empty = not any(map(shows, cells))
        ax = figure.add_subplot(rows, columns, index + 1, sharey=None if empty else shared)
        rule = cells[0].rule
        goal = "" if rule.target is None else f" to {rule.metric.replace('_', ' ')} {rule.target:g}"
        ax.set_title("\n".join([results.study.workload + goal, *filter(None, group.split(", "))]))
        if empty:
            ax.set_axis_off()
            ax.text(0.5, 0.5, "No winner", ha="center", transform=ax.transAxes)
            continue
        plot(ax, cells)
        # Each panel of curves zooms in on its own target.
        shared = None if name == "curves" else ax
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        across = 3 * columns if len(entries) > 3 else len(entries)
        below: Any = "outside lower center"
        figure.legend(entries.values(), entries.keys(), loc=below, ncols=across)
    return figure


def _content(figure: Figure, suffix: str) -> bytes:
    content = io.BytesIO()
    # Without a date, the same results give the same file.
    figure.savefig(
        content, format=suffix, metadata={"CreationDate": None} if suffix == "pdf" else {}
    )
    return content.getvalue()
