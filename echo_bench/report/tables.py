"""A summary's tables as text, for the terminal, Markdown, LaTeX and HTML alike."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Summary = dict[str, Any]
Columns = dict[str, Callable[[dict[str, Any]], str]]


class Table(NamedTuple):
    """The first column holds names, and the others numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]


def tables(summary: Summary) -> list[Table]:
    """The cells, and any reruns, best against best, the paper's and unfinished trials."""
    found = [_cells(summary), *_reruns(summary), *_comparisons(summary), _paper(summary)]
    found += [_predicted(summary["prediction"])] if "prediction" in summary else []
    found.append(running_table(summary["running"], summary["metric"]))
    return [table for table in found if table.rows]


def running_table(running: list[dict[str, Any]], metric: str) -> Table:
    def latest(column: str, form: str) -> Callable[[dict[str, Any]], str]:
        return lambda x: number(x["latest"].get(column), form)

    columns: Columns = {
        "search": lambda x: str(x["search"]),
        "trial": lambda x: (
            f"{x['trial']}" + ("" if x["rerun"] is None else f" (rerun {x['rerun']})")
        ),
        "status": lambda x: x["status"],
        "step": latest("step", ","),
        "fresh examples": latest("fresh_examples", ","),
        "training loss": latest("train_loss", ".4g"),
        metric: latest(f"validation/{metric}", ".4g"),
    }
    return _table("Unfinished trials, at their latest evaluation", columns, running)


def winners_table(summary: Summary) -> Table:
    winners = [(cell["label"], x) for cell in summary["cells"] for x in cell["winners"]]
    names = list(dict.fromkeys(name for _, winner in winners for name in winner["hparams"]))
    varied = [key for key in names if len({x["hparams"].get(key) for _, x in winners}) > 1] or names
    counts = ("search", "trial", "fresh_examples", "steps")
    rows = [
        [label, *(f"{winner[key]:,}" for key in counts), number(winner["value"], ".4g")]
        + [number(winner["hparams"].get(name), ".3g") for name in varied]
        for label, winner in winners
    ]
    header = ["arm", "search", "trial", "fresh examples", "steps", summary["metric"], *varied]
    return Table("The winner of each search", header, rows)


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("h") else "s"
    return f"{count:,} {noun}{ending}"


def number(value: Any, form: str = ",.0f") -> str:
    if value is None:
        return "-"
    return value if isinstance(value, str) else f"{value:{form}}"


def seconds(value: float | None) -> str:
    """With enough digits for a ratio of two to show."""
    return number(value, ",.2f" if (value or 0) >= 1 else "#.3g")


def _cells(summary: Summary) -> Table:
    cells, metric = summary["cells"], summary["metric"]
    size = f"{plural(cells[0]['searches'], 'search')} of {plural(summary['trials'], 'trial')}"
    if summary["objective"] == "best_metric":
        columns: Columns = {
            "finished": lambda x: f"{x['finished']}/{x['searches']}",
            metric: lambda x: _spread(x["value"], ".4g"),
            "at step": lambda x: _spread(x["steps"]),
            "difference (95%)": lambda x: _estimate(x, "difference", "+.3g", " to "),
        }
        goal = f": best {metric} on an equal budget"
    else:
        columns = {
            "reached": lambda x: f"{x['reached']}/{x['searches']}",
            "gain (95%)": lambda x: _estimate(x, "gain"),
            "fresh examples": lambda x: _spread(x["fresh_examples"]),
            "read gain (95%)": lambda x: _estimate(x, "read_gain"),
            "reads": lambda x: number(x["reads"]["mean"]),
            "steps": lambda x: number(x["steps"]["mean"]),
        }
        goal = f" to {metric} {summary['target']:g}" if summary["target"] is not None else ""
        if not goal:
            columns = {f"target {metric}": lambda x: f"{x['target']:g}", **columns}
    if any(cell["arm"].endswith(":auto") for cell in cells):
        columns["factor"] = lambda x: number(x["factor"], ".2f")
    return _table(f"{summary['workload']}{goal}, {size}: means and ranges", columns, cells)


def _reruns(summary: Summary) -> list[Table]:
    cells = [cell | cell["confirmed"] for cell in summary["cells"] if cell["confirmed"]]
    metric = summary["metric"]
    data = "streamed" if all(cell["streamed"] for cell in cells) else "local"
    title = f"The winners again, alone and on new seeds, with {data} data"
    columns: Columns = {"reruns": lambda x: str(x["reruns"])}
    if summary["objective"] == "best_metric":
        columns[metric] = lambda x: _spread(x["value"], ".4g")
    else:
        columns |= {
            "misses": lambda x: str(x["misses"]),
            "gain (95%)": lambda x: _estimate(x, "gain"),
            "fresh examples": lambda x: number(x["medians"]["fresh_examples"]["mean"]),
            "read gain (95%)": lambda x: _estimate(x, "read_gain"),
            "reads": lambda x: number(x["medians"]["reads"]["mean"]),
            "time gain (95%)": lambda x: _estimate(x, "time_gain"),
            "seconds": lambda x: seconds(x["medians"]["seconds"]["mean"]),
        }
        title += ": means of each search's median rerun"
    if any(cell["test"]["mean"] is not None for cell in cells):
        columns[f"test {metric}"] = lambda x: _spread(x["test"], ".4g")
    parts = [part for part in cells[0]["time"] if part != "compiling"] if cells else []
    times = [[x["label"], *(f"{x['time'][part]:,.2f}" for part in parts)] for x in cells]
    return [
        _table(title, columns, cells),
        Table("The seconds of a mean rerun", ["arm", *parts], times),
    ]


def _comparisons(summary: Summary) -> Iterator[Table]:
    """Where each arm has one cell and `none` is the baseline, the tables above say it all."""
    for comparison in summary["comparisons"]:
        arms, baseline = comparison["arms"], comparison["baseline"]
        columns: Columns = {
            "read gain (95%)": lambda x: _estimate(x, "read_gain"),
            "reads": lambda x: number(x["reads"]),
        }
        source = "from tuning, unconfirmed"
        if comparison["confirmed"]:
            arms, source = [x | x["reruns"] for x in arms if x["reruns"]], "on new seeds"
            columns["time gain (95%)"] = lambda x: _estimate(x, "time_gain")
            columns["seconds"] = lambda x: seconds(x["seconds"])
        cells = comparison["baseline_cells"] + comparison["echoing_cells"]
        if comparison["baseline_cells"] > 1 or cells > len(comparison["arms"]):
            yield _table(f"Each arm's best cell against {baseline}, {source}", columns, arms)


def _predicted(predicted: dict[str, Any]) -> Table:
    columns: Columns = {
        "time gain (95%)": lambda x: _estimate(x, "gain"),
        "time": lambda x: number(x["time_in_steps"]),
    }
    title = (
        f"Expected time to the target at R = {predicted['R']:g}, in steps of batch "
        f"{predicted['batch_size']:,}, against {predicted['baseline']}"
    )
    return _table(title, columns, predicted["cells"])


def _paper(summary: Summary) -> Table:
    cells = [cell for cell in summary["cells"] if cell["paper"]]
    columns: Columns = {
        "our best value": lambda x: number(x["value"]["mean"], ".4g"),
        "the paper's": lambda x: number(x["paper"]["best_value"], ".4g"),
    }
    if summary["objective"] == "fresh_examples":
        columns = {
            "our gain": lambda x: _estimate(x, "gain"),
            "the paper's gain": lambda x: number(x["paper"]["gain"], ".2f"),
            "our fresh examples": lambda x: number(x["fresh_examples"]["mean"]),
            "the paper's": lambda x: _spread(x["paper"]["count"]),
        }
    if any(cell["paper"]["time_gain"] and cell["confirmed"] for cell in cells):
        columns["our time gain"] = lambda x: number((x["confirmed"] or {}).get("time_gain"), ".2f")
        columns["the paper's time gain"] = lambda x: number(x["paper"]["time_gain"], ".2f")
    title = (
        "Beside Choi et al., as measured from their figures. Compare gains, since their models "
        "are not fully specified"
    )
    return _table(title, columns, cells)


def _table(title: str, columns: Columns, cells: list[dict[str, Any]]) -> Table:
    rows = [[cell["label"], *(text(cell) for text in columns.values())] for cell in cells]
    return Table(title, ["arm", *columns], rows)


def _spread(spread: dict[str, Any], form: str = ",.0f") -> str:
    if spread["mean"] is None:
        return "-"
    return f"{spread['mean']:{form}} ({spread['min']:{form}}-{spread['max']:{form}})"


def _estimate(cell: dict[str, Any], key: str, form: str = ".2f", dash: str = "-") -> str:
    value, interval = cell[key], cell[f"{key}_interval"]
    if key == "difference" and cell["arm"] == "none":
        return "-"
    # A baseline against itself has no interval to show.
    shown = interval and not interval[0] == interval[1] == (0 if key == "difference" else 1)
    ends = f" ({interval[0]:{form}}{dash}{interval[1]:{form}})" if shown else ""
    return number(value, form) + ends
