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

NAMES = ("arms", "factor_fresh_examples", "factor_steps", "curves")
FORMATS = ("png", "pdf")
_COLUMNS = 3


def render(results: Results) -> Iterator[tuple[str, bytes]]:
    """The name and content of each figure file that has something to show."""
    for name, plot in _plots(results).items():
        with matplotlib.rc_context(style.STYLE):
            figure = _figure(results, plot, bars=name == "arms")
            contents = {suffix: _content(figure, suffix) for suffix in FORMATS}
        yield from ((f"{name}.{suffix}", content) for suffix, content in contents.items())


def _plots(results: Results) -> dict[str, Plot]:
    chosen: dict[str, Plot] = {}
    if any(result.winners for result in results.cells):
        chosen["arms"] = plots.plot_arms if results.has_target else plots.plot_best_values
    if results.has_target and any(each.complete and each.arm.factor > 1 for each in results.cells):
        chosen["factor_fresh_examples"] = plots.plot_factors
        chosen["factor_steps"] = partial(plots.plot_factors, column="step")
    if any(plots.mean_curve(result) for result in results.cells):
        chosen["curves"] = plots.plot_curves
    return chosen


def _figure(results: Results, plot: Plot, *, bars: bool) -> Figure:
    groups = results.groups()
    columns = min(len(groups), _COLUMNS)
    rows = -(-len(groups) // columns)
    width = max(4.4 if columns == 1 else 3.4, 0.72 * max(map(len, groups.values())) * bars + 0.7)
    figure = Figure((width * columns, 2.8 * rows + 0.45), layout="constrained")
    entries: dict[str, Any] = {}
    for index, (group, cells) in enumerate(groups.items()):
        ax = figure.add_subplot(rows, columns, index + 1)
        plot(ax, cells)
        rule = cells[0].rule
        goal = "" if rule.target is None else f" to {rule.metric.replace('_', ' ')} {rule.target:g}"
        ax.set_title("\n".join(filter(None, (results.study.workload + goal, group))))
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
