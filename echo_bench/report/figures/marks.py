"""Draws the rows of one panel onto an axis."""

import itertools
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
# More than this many would hide each other.
_MOST_BANDS = 4
_FINE = (1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
_RANGE = "Whiskers: least to most of the searches"
# Some styles give markers no edge, and a cap or a cross is nothing else.
_EDGE: Row = {"markeredgewidth": 1}
_WHISKERS: Row = {"capsize": 3, "elinewidth": 1, "capthick": 1}


def intervals(ax: Axes, rows: list[Row]) -> None:
    """A line for each arm, with its estimate, its interval, and below them its searches."""
    found = list(_series(rows))
    for y, (_, (row, *searches), _) in enumerate(found):
        colour = style.COLOURS[row["place"]]
        if row["mean"] is None:
            place = ax.get_yaxis_transform()
            ax.text(0.5, y, "unknown: a search missed", transform=place, size="small", ha="center")
            continue
        if row["low"] is not None:
            ax.plot([row["low"], row["high"]], [y, y], color=colour, lw=2, solid_capstyle="butt")
        ax.plot(row["mean"], y, "D", color=colour, markersize=6)
        text = f"{row['mean']:.2f}" if row["no_gain"] else f"{row['mean']:+.2g}"
        above: Row = {"xytext": (0, 5), "textcoords": "offset points", "size": "small"}
        ax.annotate(text, (row["mean"], y), ha="center", **above)
        (each,) = _columns(searches, "mean")
        ax.plot(each, np.full(len(each), y + 0.24), "o", color=colour, markersize=3, alpha=0.55)
        if row["ideal"]:
            ax.plot([row["ideal"]] * 2, [y - 0.1, y + 0.4], **style.ideal(), label=_IDEAL)
    ax.axvline(rows[0]["no_gain"], color=style.ink(), linewidth=0.8)
    _key(ax, "Estimate, with 95% interval", marker="D", markersize=5, linestyle="-")
    _key(ax, "One search", marker="o", markersize=3, alpha=0.55)
    ax.set_yticks(
        range(len(found)), [name.replace(", ", "\n") for name, *_ in found], parse_math=False
    )
    ax.set_ylim(len(found) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    if rows[0]["no_gain"]:
        known = [
            x for row in rows for key in ("mean", "low", "high", "ideal") if (x := row.get(key))
        ]
        _log_counts(ax, "x", min([1, *known]) / 1.08, max([1, *known]) * 1.12)
    ax.grid(axis="x")


def bars(ax: Axes, rows: list[Row]) -> None:
    for x, row in enumerate(rows):
        if row["mean"] is not None:
            ax.bar(x, row["mean"], 0.66, color=style.COLOURS[row["place"]])
            ax.errorbar(x, row["mean"], _range([row]), color=style.ink(), **_WHISKERS)
        if row["note"]:
            text, top = "\n".join(row["note"].rsplit(" ", 1)), (x, row["max"] or 0)
            ax.annotate(text, top, (0, 4), textcoords="offset points", ha="center", size="small")
        if row["ideal"]:
            ax.plot([x - 0.43, x + 0.43], [row["ideal"]] * 2, **style.ideal(), label=_IDEAL)
    _name_cells(ax, rows)
    ax.margins(y=0.18)
    if not rows[0].get("quantity", "").startswith("Seconds"):
        ax.yaxis.set_major_formatter(style.counts())


def dots(ax: Axes, rows: list[Row]) -> None:
    for x, row in enumerate(rows):
        if row["mean"] is not None:
            ax.errorbar(x, row["mean"], _range([row]), **_WHISKERS, **_look(row))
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
            ax.errorbar(x, mean, _range(ranged), fmt="none", c=look["color"], **_WHISKERS)
    if any("min" in row for row in rows):
        _key(ax, _RANGE, marker="|", markersize=9)
    if ideal := sorted({(row["x"], row["ideal"]) for row in rows if row.get("ideal")}):
        ax.plot(*zip(*ideal, strict=True), **style.ideal(), label=_IDEAL)
    if stated := [row for row in rows if row.get("paper")]:
        ax.plot(*_columns(stated, "x", "paper"), **style.PAPER, label=_PAPER)
    ax.set_xscale("log")
    places = sorted({row["x"] for row in rows})
    # An automatic factor may land right beside a fixed one.
    ticks = [x for x in places if x % 0.25 == 0] or places
    ax.set_xticks(ticks, [f"{x:g}" if x < 10_000 else style.counts()(x) for x in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    if log:
        _log_counts(ax, "y")
    ax.grid(axis="y")


def bands(ax: Axes, rows: list[Row], *, sign: float = 1) -> None:
    """Curves with their ranges, against a log scale. `sign` is that of an improvement."""
    found, ends = list(_series(rows)), []
    for name, points, rank in found:
        x, mean = _columns(points, "x", "mean")
        look: Row = _look(points[0], rank) | {"linestyle": style.dashes(rank), "markersize": 4.5}
        ax.plot(x, mean, markevery=[-1], label=name, **look)
        shade: Row = {"color": look["color"], "alpha": 0.12, "linewidth": 0}
        if len(found) <= _MOST_BANDS and "x_min" in points[0]:
            least, most = _columns(points, "x_min", "x_max")
            ax.fill_betweenx(mean, least, most, **shade)
        elif len(found) <= _MOST_BANDS:
            least, most = _columns(points, "min", "max")
            ax.fill_between(x, least, most, **shade)
        ends.append(sign * mean[-1])
    if len(found) <= _MOST_BANDS:
        _key(ax, "Band: least to most", linewidth=6, alpha=0.15, linestyle="-")
    if (target := rows[0]["target"]) is not None:
        ax.axhline(target, color=style.ink(), linewidth=0.8, linestyle=":", label="Target")
        ends.append(sign * target)
    # The first evaluations are far off, and would flatten the part that matters.
    x, merits = _columns(rows, "x", "mean") * np.array([[1], [sign]])
    far, near = min(np.quantile(merits, 0.25), *ends), max(merits.max(), *ends)
    last = max(row.get("x_max") or row["x"] for row in rows)
    _log_counts(ax, "x", x[merits >= far].min() / 1.15, last * 1.15)
    if margin := (near - far) * 0.06:
        ax.set_ylim(*sorted((sign * far, sign * (near + margin))))
    ax.grid()


def trials(ax: Axes, rows: list[Row]) -> None:
    """A thin line for each trial."""
    for name, points, rank in _series(rows):
        look: Row = _look(points[0], rank) | {"linestyle": style.dashes(rank), "markersize": 3}
        for _, curve in itertools.groupby(points, lambda x: (x["search"], x["trial"], x["rerun"])):
            ax.plot(*_columns([*curve], "x", "y"), markevery=[-1], label=name, lw=0.9, **look)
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
        low, high = min(row["x"] for row in rows), max(row["x"] for row in rows)
        margin = max(high / low, 2) ** 0.05
        ax.set_xlim(*sorted((low / margin, high * margin), reverse=flip))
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
        ring: Row = look | {"markersize": 6, "markeredgecolor": style.ink(), "zorder": 3}
        ax.plot(*_columns(kinds["winner"], "x", "y"), ls="none", **ring)
        for kind, marker in (("diverged", "x"), ("off", "|")):
            (x,) = _columns(kinds[kind], "x")
            rug: Row = look | {"marker": marker, "markersize": 5}
            ax.plot(x, np.full(len(x), 0.03 if sign > 0 else 0.97), **edge, **rug)
    _key(ax, "Winner", marker="o", markerfacecolor="none")
    _key(ax, "Diverged", marker="x")
    _key(ax, "Missed" if counts else "Off the scale", marker="|")
    ax.margins(y=0.14)
    if counts and merits:
        _log_counts(ax, "y")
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
        return "\n".join([*arm.replace("_", "_\n", 1).split(" ", 2), *more])

    _key(ax, _RANGE, marker="|", markersize=9)
    if stated := [(x, row["paper"]) for x, row in enumerate(rows) if row.get("paper")]:
        ax.plot(*zip(*stated, strict=True), **style.PAPER, label=_PAPER)
    ax.set_xticks(range(len(rows)), [broken(row["series"]) for row in rows], parse_math=False)
    ax.set_xlim(-0.6, len(rows) - 0.4)
    ax.tick_params(axis="x", length=0)
    ax.grid(axis="y")


def _log_counts(ax: Axes, name: str, *limits: float) -> None:
    """Gives the axis "x" or "y" a log scale with round ticks."""
    ax.set(**{f"{name}scale": "log"}, **{f"{name}lim": limits} if limits else {})
    axis = ax.xaxis if name == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    steps = {300: (1,), 30: (1, 3), 8: (1, 2, 5), 2: (1, 1.5, 2, 3, 4, 6, 8), 0: _FINE}
    axis.set_major_locator(
        LogLocator(subs=next(x for span, x in steps.items() if high > span * low))
    )
    axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(style.counts() if high >= 1000 else "{x:g}")


def _key(ax: Axes, label: str, **look: Any) -> None:
    """An entry of the legend that says what a mark means in any colour."""
    ax.plot([], [], color=style.ink(), label=label, **{"linestyle": "none", **_EDGE, **look})


def _look(row: Row, rank: int = 0) -> dict[str, Any]:
    place = row["place"]
    return {"color": style.COLOURS[place], "marker": style.marker(place, rank), **_EDGE}


def _columns(rows: list[Row], *names: str) -> list[np.ndarray]:
    return [np.array([row[name] for row in rows], float) for name in names]


def _range(rows: list[Row]) -> np.ndarray:
    """How far each row reaches below and above its mean."""
    mean, low, high = _columns(rows, "mean", "min", "max")
    return np.abs([mean - low, high - mean])
