"""Draws where a step's time goes, and how the loaders compare."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from echo_bench.profiling.stages import HOST_STAGES, STAGE_NAMES
from echo_bench.report.figures import style
from echo_bench.storage import files

_CASE = ("storage", "workers", "batch_size", "classes")


def write_figure(folder: files.Location, document: dict[str, Any]) -> None:
    rows = document["loaders"] or []
    if rows:
        files.write_csv(folder / "loaders.csv", rows)
    with style.Look().applied():
        heights = [2.3, *([0.8 + 0.11 * len(rows)] if rows else [])]
        figure = Figure((7, sum(heights)), layout="constrained")
        axes = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        _draw_stages(axes[0], document)
        if rows:
            _draw_loaders(axes[1], rows)
        style.save(figure, folder, "profile")


def _draw_stages(ax: Axes, document: dict[str, Any]) -> None:
    times = {name: 1000 * x for name, x in document["seconds"].items() if x}
    colours = [style.OTHERS[1 if name in HOST_STAGES else 0] for name in times]
    bars = ax.barh([STAGE_NAMES[name] for name in times], list(times.values()), color=colours)
    ax.bar_label(bars, fmt="%.3g", padding=3)
    ax.legend([bars[0], bars[-1]], ["Host", "Device"], loc="lower right")
    ax.invert_yaxis()
    ax.margins(x=0.12)
    ax.set_xlabel(f"Milliseconds for a batch of {document['batch_size']:,}")
    idle = f"the device idles {document['idle_share']:.0%} of the time"
    ax.set_title(f"{document['name']}: R = {document['R']:.2g}, and {idle}")


def _draw_loaders(ax: Axes, rows: list[dict[str, Any]]) -> None:
    cases = list(dict.fromkeys(tuple(row[key] for key in _CASE) for row in rows))
    names = list(dict.fromkeys(row["loader"] for row in rows))
    for index, name in enumerate(names):
        own = [row for row in rows if row["loader"] == name]
        shift = 0.7 * ((index + 0.5) / len(names) - 0.5)
        places = [cases.index(tuple(row[key] for key in _CASE)) + shift for row in own]
        look: dict[str, Any] = {"color": style.OTHERS[index], "marker": "oDs^v"[index], "ms": 4}
        ax.plot([row["with_step"] for row in own], places, ls="none", label=name, **look)
        ax.plot([row["examples_a_second"] for row in own], places, ls="none", mfc="none", **look)
    # The first case is the usual one, and the others are named by what they change.
    labels = [
        ", ".join(
            f"{key.replace('_', ' ')}: {value}"
            for key, value, usual in zip(_CASE, case, cases[0], strict=True)
            if value != usual or (case == cases[0] and key != "classes" and value is not None)
        )
        for case in cases
    ]
    ax.set_yticks(range(len(cases)), labels)
    ax.invert_yaxis()
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(style.counts())
    ax.xaxis.set_minor_formatter("")
    ax.set_xlabel("Examples a second, with the step (filled) and without (hollow)")
    ax.grid(axis="x", which="both")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
