"""Plots of one group of cells, each onto an axis that the caller gives."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from echo_bench.report import style
from echo_bench.report.results import CellResult

_AXIS_LABELS = {"fresh_examples": "Fresh examples to target", "step": "Steps to target"}


def plot_arms(ax: Axes, cells: Sequence[CellResult]) -> None:
    """A bar for each arm's mean, its range over searches, and the ideal of baseline / factor."""
    baseline = _baseline(cells, "fresh_examples")
    for x, result in enumerate(cells):
        values = result.column("fresh_examples")
        if values:
            ax.bar(x, np.mean(values), 0.66, color=style.colour(result.arm))
            ax.errorbar(x, np.mean(values), _range([values]), color="black", capsize=3, linewidth=1)
        if not result.complete:
            note = f"{len(values)} of {len(result.searches)}\nreached"
            ax.annotate(
                note,
                (x, max(values, default=0)),
                (0, 4),
                textcoords="offset points",
                ha="center",
                size=8,
            )
        if baseline and result.arm.factor > 1:
            ideal = baseline / float(result.arm.factor)
            ax.plot(
                [x - 0.43, x + 0.43], [ideal] * 2, **style.IDEAL, label="Ideal: baseline / factor"
            )
    _name_arms(ax, cells)
    ax.margins(y=0.18)
    ax.set_ylabel(_AXIS_LABELS["fresh_examples"])
    ax.yaxis.set_major_formatter(style.counts())


def plot_best_values(ax: Axes, cells: Sequence[CellResult]) -> None:
    """Each arm's best value of the metric: the mean over searches, and the range."""
    for x, result in enumerate(cells):
        if values := result.column(result.metric_column):
            look = {"color": style.colour(result.arm), "marker": style.MARKERS[result.arm.place]}
            ax.errorbar(x, np.mean(values), _range([values]), capsize=3, **look)  # type: ignore[arg-type]
    _name_arms(ax, cells)
    ax.set_ylabel(f"Best validation {_words(cells[0].rule.metric)}")


def plot_factors(ax: Axes, cells: Sequence[CellResult], column: str = "fresh_examples") -> None:
    """A quantity at the target against the echo factor, with a line for each place."""
    done = [result for result in cells if result.complete]
    start = [result for result in done if result.arm.place == "none"]
    lines: dict[tuple[str, int], list[CellResult]] = {}
    for result in done:
        if result.arm.place != "none":
            key = (result.arm.place, result.cell.settings["batch_buffer_size"])
            lines.setdefault(key, []).append(result)
    for (place, shuffled), members in lines.items():
        members.sort(key=lambda result: result.arm.factor)
        rank = sorted(size for other, size in lines if other == place).index(shuffled)
        look = {"color": style.COLOURS[place], "linestyle": style.DASHES[rank % len(style.DASHES)]}
        path = start + members
        ax.plot(_factors(path), [np.mean(result.column(column)) for result in path], **look)
        _points(ax, members, column, _words(place) + _shuffle_note(members[0]))
    if start:
        _points(ax, start, column, "none")
    factors = sorted({1.0, *_factors(cells)})
    if baseline := _baseline(cells, column):
        ideal = [baseline / e if column == "fresh_examples" else baseline for e in factors]
        ax.plot(factors, ideal, **style.IDEAL, label="Ideal")
    ax.set_xscale("log")
    ax.set_xticks(factors, [f"{factor:g}" for factor in factors])
    ax.xaxis.set_minor_locator(NullLocator())
    if column == "fresh_examples":
        ax.set_yscale("log")
        low, high = ax.get_ylim()
        marks = (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 6, 8)
        ax.yaxis.set_major_locator(LogLocator(subs=marks))
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.update_datalim([(1, 0)])
        ax.autoscale_view()
    ax.yaxis.set_major_formatter(style.counts())
    ax.set(xlabel="Echo factor", ylabel=_AXIS_LABELS[column])
    ax.grid(axis="y")


def plot_curves(ax: Axes, cells: Sequence[CellResult]) -> None:
    """The winners' validation curves: their mean, and one standard deviation over searches."""
    rule, drawn = cells[0].rule, []
    for index, result in enumerate(cells):
        if (curves := mean_curve(result)) is None:
            continue
        fresh, mean, deviation = curves
        rank = sum(other.arm.place == result.arm.place for other in cells[:index])
        colour, dashes = style.colour(result.arm), style.DASHES[rank % len(style.DASHES)]
        label = result.cell.arm + _shuffle_note(result) + ("" if result.winners else " (no winner)")
        marker = "o" if len(fresh) == 1 else None
        ax.plot(fresh, mean, color=colour, linestyle=dashes, marker=marker, label=label)
        ax.fill_between(
            fresh, mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0
        )
        drawn.append(mean)
    if rule.target is not None:
        ax.axhline(rule.target, color="black", linewidth=0.8, linestyle=":", label="Target")
    if drawn:
        # The first evaluations are far off, and would flatten the part that matters.
        sign = rule.merit(1)
        merits = np.concatenate(drawn) * sign
        shown = [sign * x for x in (*(mean[-1] for mean in drawn), rule.target) if x is not None]
        far, near = min(np.quantile(merits, 0.08), *shown), max(merits.max(), *shown)
        if near > far:
            margin = (near - far) * 0.12
            ax.set_ylim(*sorted((sign * (far - margin), sign * (near + margin))))
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(style.counts())
    ax.set(xlabel="Fresh examples", ylabel=f"Validation {_words(rule.metric)}")
    ax.grid()


def mean_curve(result: CellResult) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Fresh examples, mean and standard deviation. A winner that has stopped keeps its last value.

    A cell without a winner is shown by the best trial of each search.
    """
    rule = result.rule
    trials = [winner.trial for winner in result.winners]
    for search in [] if trials else result.searches:
        if sound := [trial for trial in search.values() if rule.values(trial)]:
            trials.append(max(sound, key=lambda trial: max(map(rule.merit, rule.values(trial)))))
    if not trials:
        return None
    longest = max(trials, key=lambda trial: len(rule.values(trial)))
    length = len(rule.values(longest))
    curves = [np.pad(x, (0, length - len(x)), "edge") for x in map(rule.values, trials)]
    deviation = np.std(curves, axis=0, ddof=min(len(curves) - 1, 1))
    return np.array(longest.curve["fresh_examples"][:length]), np.mean(curves, axis=0), deviation


def _points(ax: Axes, cells: Sequence[CellResult], column: str, label: str) -> None:
    values = [result.column(column) for result in cells]
    ax.errorbar(
        _factors(cells),
        [np.mean(each) for each in values],
        _range(values),
        color=style.colour(cells[0].arm),
        marker=style.MARKERS[cells[0].arm.place],
        markersize=4.5,
        linestyle="none",
        elinewidth=1,
        capsize=2.5,
        label=label,
    )


def _name_arms(ax: Axes, cells: Sequence[CellResult]) -> None:
    names = [
        result.arm.place.replace("_", "\n")
        + ("" if result.arm.place == "none" else f"\ne = {float(result.arm.factor):g}")
        + _shuffle_note(result).replace(", ", "\n")
        for result in cells
    ]
    ax.set_xticks(range(len(cells)), names)
    ax.set_xlim(-0.6, len(cells) - 0.4)
    ax.tick_params(axis="x", length=0)
    ax.grid(axis="y")


def _baseline(cells: Sequence[CellResult], column: str) -> float | None:
    plain = [result for result in cells if result.arm.place == "none" and result.complete]
    return float(np.mean(plain[0].column(column))) if plain else None


def _range(samples: Sequence[Sequence[float]]) -> np.ndarray:
    """How far each sample reaches below and above its mean."""
    return np.abs([(np.mean(xs) - min(xs), max(xs) - np.mean(xs)) for xs in samples]).T


def _factors(cells: Sequence[CellResult]) -> list[float]:
    return [float(result.arm.factor) for result in cells]


def _shuffle_note(result: CellResult) -> str:
    size = result.cell.settings["batch_buffer_size"]
    return f", buffer {size}" if size > 1 else ""


def _words(name: str) -> str:
    return name.replace("_", " ")
