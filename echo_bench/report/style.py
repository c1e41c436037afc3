"""The look that all figures share."""

from typing import Any

from matplotlib.ticker import EngFormatter

from echo_bench.echoing.arm import Arm

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers repeat the cue.
COLOURS = {
    "none": "#555555",
    "batch": "#E69F00",
    "after_augment": "#009E73",
    "before_augment": "#0072B2",
}
MARKERS = {"none": "o", "batch": "s", "after_augment": "^", "before_augment": "D"}
DASHES: tuple[Any, ...] = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (3, 3)))
IDEAL: dict[str, Any] = {"color": "black", "linestyle": (0, (4, 2)), "linewidth": 1}

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "savefig.dpi": 200,
    # Journals refuse Type 3 fonts.
    "pdf.fonttype": 42,
    # A dollar sign in a user's name is text.
    "text.parse_math": False,
}


def colour(arm: Arm) -> str:
    return COLOURS[arm.place]


def counts() -> EngFormatter:
    """Tick labels such as 12k and 1.5M."""
    return EngFormatter(sep="")
