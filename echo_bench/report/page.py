"""One HTML page for one study or several. It needs no other file, no script and no network."""

import base64
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from echo_bench.echoing.arm import Arm
from echo_bench.report.figures import style
from echo_bench.report.figures.drawing import Drawn
from echo_bench.report.tables import tables, winners_table


def page(studies: Sequence[tuple[str, dict[str, Any], list[Drawn]]]) -> str:
    """Each study comes as its name, its summary and its figures."""
    source = (resources.files(__package__) / "page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    shown = [
        {
            "name": name,
            "summary": summary,
            "tables": tables(summary),
            "winners": winners_table(summary),
            "colours": {
                x["label"]: style.COLOURS[Arm.parse(x["arm"]).where] for x in summary["cells"]
            },
            "figures": [(x.caption, base64.b64encode(x.files["png"]).decode()) for x in figures],
        }
        for name, summary, figures in studies
    ]
    return environment.from_string(source).render(studies=shown)
