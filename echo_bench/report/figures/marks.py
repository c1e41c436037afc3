"""Draws the rows of one panel onto an axis."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from echo_bench.report.figures import style
from echo_bench.report.figures.series import Row

_IDEAL, _PAPER = "Ideal: a repeat is as good as a read", "Choi et al."
# With more points than this a PDF is slow to write and to open, so they become an image in it.
_MOST_DRAWN = 2000


def bars(ax: Axes, rows: list[Row]) -> None:
    for x, row in enumerate(rows):
        if row["mean"] is not None:
            ax.bar(x, row["mean"], 0.66, color=style.COLOURS[row["place"]])
            ax.errorbar(x, row["mean"], _range([row]), color="black", capsize=3, linewidth=1)
        if row["note"]:
            text, top = "\n".join(row["note"].rsplit(" ", 1)), (x, row["max"] or 0)
            ax.annotate(text, top, (0, 4), textcoords="offset points", ha="center", size="small")
        if row["ideal"]:
            ax.plot([x - 0.43, x + 0.43], [row["ideal"]] * 2, **style.IDEAL, label=_IDEAL)
    _name_cells(ax, rows)
    ax.margins(y=0.18)
    if not rows[0].get("quantity", "").startswith("Seconds"):
        ax.yaxis.set_major_formatter(style.counts())


def dots(ax: Axes, rows: list[Row]) -> None:
    for x, row in enumerate(rows):
        if row["mean"] is not None:
            ax.errorbar(x, row["mean"], _range([row]), capsize=3, **_look(row))
    _name_cells(ax, rows)


def lines(ax: Axes, rows: list[Row], *, log: bool = True) -> None:
    """Means with their ranges against `x`, which has a log scale."""
    for name, points, rank in _series(rows):
        points.sort(key=lambda row: row["x"])
        look: Row = _look(points[0], rank) | {"linestyle": style.dashes(rank), "markersize": 4.5}
        ranged = [row for row in points if "min" in row]
        # A point without a range, among others with one, only joins the line to the baseline.
        marked = [index for index, row in enumerate(points) if "min" in row or not ranged]
        look |= {"linestyle": "none"} if points[0]["x"] == points[-1]["x"] else {}
        ax.plot(*_columns(points, "x", "mean"), label=name, markevery=marked, **look)
        if ranged:
            x, mean = _columns(ranged, "x", "mean")
            ax.errorbar(x, mean, _range(ranged), fmt="none", c=look["color"], lw=1, capsize=2.5)
    if ideal := sorted({(row["x"], row["ideal"]) for row in rows if row.get("ideal")}):
        ax.plot(*zip(*ideal, strict=True), **style.IDEAL, label=_IDEAL)
    if stated := [row for row in rows if row.get("paper")]:
        ax.plot(*_columns(stated, "x", "paper"), **style.PAPER, label=_PAPER)
    ax.set_xscale("log")
    places = sorted({row["x"] for row in rows})
    # An automatic factor may land right beside a fixed one.
    ticks = [x for x in places if x % 0.25 == 0] or places
    ax.set_xticks(ticks, [f"{x:g}" if x < 10_000 else style.counts()(x) for x in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    if log:
        _log_counts(ax)
    ax.grid(axis="y")


def bands(ax: Axes, rows: list[Row], *, sign: float = 1) -> None:
    """Curves with a deviation to either side. `sign` is that of an improvement."""
    ends = []
    for name, points, rank in _series(rows):
        x, mean, deviation = _columns(points, "x", "mean", "deviation")
        colour, marker = style.COLOURS[points[0]["place"]], "o" if len(x) == 1 else None
        ax.plot(x, mean, color=colour, linestyle=style.dashes(rank), marker=marker, label=name)
        ax.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.15, lw=0)
        ends.append(sign * mean[-1])
    if (target := rows[0]["target"]) is not None:
        ax.axhline(target, color="black", linewidth=0.8, linestyle=":", label="Target")
        ends.append(sign * target)
    # The first evaluations are far off, and would flatten the part that matters.
    merits = sign * _columns(rows, "mean")[0]
    far, near = min(np.quantile(merits, 0.08), *ends), max(merits.max(), *ends)
    if margin := (near - far) * 0.12:
        ax.set_ylim(*sorted((sign * (far - margin), sign * (near + margin))))
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(style.counts())
    ax.grid()


def scatter(ax: Axes, rows: list[Row], *, sign: float = 1) -> None:
    """Trials. Those with no value to show, or one far off, lie along the worse edge."""
    scaling, counts = rows[0]["scaling"], rows[0]["quantity"].startswith("Fresh")
    if scaling == "points":
        names = sorted({row["x"] for row in rows}, key=lambda x: (isinstance(x, str), x))
        rows = [row | {"x": names.index(row["x"])} for row in rows]
        ax.set_xticks(range(len(names)), [x if isinstance(x, str) else f"{x:.3g}" for x in names])
        ax.set_xlim(-0.5, len(names) - 0.5)
    elif scaling != "linear":
        flip = scaling == "one_minus_log"
        rows = [row | {"x": 1 - row["x"]} for row in rows] if flip else rows
        ax.set_xscale("log")
        ax.xaxis.set_inverted(flip)
        low, high = min(row["x"] for row in rows), max(row["x"] for row in rows)
        marks = (1,) if high > 300 * low else (1, 3) if high > 20 * low else (1, 2, 5)
        ax.xaxis.set_major_locator(LogLocator(subs=marks))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{1 - x if flip else x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    sign = -1 if counts else sign
    merits = [sign * row["y"] for row in rows if row["y"] is not None]
    worst = -np.inf if counts or not merits else np.quantile(merits, 0.15)
    edge: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "linestyle": "none"}
    for name, points, rank in _series(rows):
        look: Row = _look(points[0], rank) | {
            "markersize": 3,
            "rasterized": len(rows) > _MOST_DRAWN,
        }
        kinds = _by_kind(points, sign, worst)
        ax.plot(*_columns(kinds["shown"], "x", "y"), ls="none", alpha=0.45, label=name, **look)
        ring: Row = look | {"markersize": 6, "markeredgecolor": "black", "zorder": 3}
        ax.plot(*_columns(kinds["winner"], "x", "y"), ls="none", **ring)
        for kind, marker in (("diverged", "x"), ("off", "|")):
            (x,) = _columns(kinds[kind], "x")
            rug: Row = look | {"marker": marker, "markersize": 5}
            ax.plot(x, np.full(len(x), 0.03 if sign > 0 else 0.97), **edge, **rug)
    key: dict[str, Any] = {"color": "black", "linestyle": "none"}
    ax.plot([], [], marker="o", markerfacecolor="none", label="Winner", **key)
    ax.plot([], [], marker="x", label="Diverged", **key)
    ax.plot([], [], marker="|", label="Missed" if counts else "Off the scale", **key)
    ax.margins(y=0.14)
    if counts and merits:
        _log_counts(ax)
    ax.set_xlabel(rows[0]["hyperparameter"])


def _by_kind(points: list[Row], sign: float, worst: float) -> dict[str, list[Row]]:
    kinds: dict[str, list[Row]] = {"winner": [], "diverged": [], "off": [], "shown": []}
    for row in points:
        shown = "off" if row["y"] is None or sign * row["y"] < worst else "shown"
        kinds[row["status"] if row["status"] in kinds else shown].append(row)
    return kinds


def _series(rows: list[Row]) -> Iterator[tuple[str, list[Row], int]]:
    """Each series with its rank among those of its colour, which dashes and markers show."""
    ranks: Counter[str] = Counter()
    for name in dict.fromkeys(row["series"] for row in rows):
        points = [row for row in rows if row["series"] == name]
        yield name, points, ranks[points[0]["place"]]
        ranks[points[0]["place"]] += 1


def _name_cells(ax: Axes, rows: list[Row]) -> None:
    def broken(name: str) -> str:
        arm, *more = name.split(", ")
        place, colon, factor = arm.partition(":")
        if colon:
            return "\n".join([*place.split("_"), f"e = {factor}", *more])
        return "\n".join([*arm.split(" ", 2), *more])

    if stated := [(x, row["paper"]) for x, row in enumerate(rows) if row.get("paper")]:
        ax.plot(*zip(*stated, strict=True), **style.PAPER, label=_PAPER)
    ax.set_xticks(range(len(rows)), [broken(row["series"]) for row in rows], parse_math=False)
    ax.set_xlim(-0.6, len(rows) - 0.4)
    ax.tick_params(axis="x", length=0)
    ax.grid(axis="y")


def _log_counts(ax: Axes) -> None:
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    marks = (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 6, 8) if high > 2 * low else None
    ax.yaxis.set_major_locator(LogLocator(subs=marks or np.arange(1, 10, 0.5).tolist()))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.yaxis.set_major_formatter(style.counts())


def _look(row: Row, rank: int = 0) -> dict[str, Any]:
    return {"color": style.COLOURS[row["place"]], "marker": style.marker(row["place"], rank)}


def _columns(rows: list[Row], *names: str) -> list[np.ndarray]:
    return [np.array([row[name] for row in rows], float) for name in names]


def _range(rows: list[Row]) -> np.ndarray:
    """How far each row reaches below and above its mean."""
    mean, low, high = _columns(rows, "mean", "min", "max")
    return np.abs([mean - low, high - mean])
