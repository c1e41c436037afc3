import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from echo_bench.report import plots
from echo_bench.report.results import Results
from echo_bench.report.statistics import gain
from echo_bench.report.summary import summarize
from tests.running import run
from tests.studies import store_study

SOUND = {"none": [100, 120, 140], "batch:2": [120, 160, 140]}


def summary_of(path, outcomes):
    return summarize(Results.read(store_study(path, outcomes)))


def test_a_cells_figures_are_the_mean_and_range_of_its_winners(tmp_path):
    summary = summary_of(tmp_path, SOUND)
    cell = summary["cells"][1]
    assert cell["fresh_examples"] == {"mean": 700, "min": 600, "max": 800}
    assert cell["steps"] == {"mean": 140, "min": 120, "max": 160}
    assert (cell["reached"], cell["steps_run"], cell["gain"]) == (3, 420, 1200 / 700)
    assert summary["warnings"] == []


def test_the_interval_is_scipys_paired_t_interval_on_the_logs():
    baseline, cell = [1000, 1200, 1400], [600, 800, 700]
    expected = np.exp(stats.ttest_rel(np.log(baseline), np.log(cell)).confidence_interval())
    assert gain(baseline, cell)[1] == pytest.approx(expected)
    assert gain([10], [5]) == (2, None)


@pytest.mark.parametrize(
    ("searches", "reached", "warning"),
    [
        ([120, "miss", 140], 2, "1 of 3 searches did not reach"),
        (["miss"] * 3, 0, "best accuracy was 0.7. Raise the budget"),
        (["diverge"] * 3, 0, "every trial diverged. Lower the learning rate"),
        ([120, None, 140], 2, "unfinished"),
    ],
)
def test_a_search_without_a_winner_is_shown_and_leaves_the_gain_unknown(
    tmp_path, searches, reached, warning
):
    store_study(tmp_path, SOUND | {"batch:2": searches})
    summary = run("report", tmp_path, "--json", figures=reached != 2).json
    cell = summary["cells"][1]
    assert (cell["reached"], cell["gain"], cell["gain_interval"]) == (reached, None, None)
    (sentence,) = summary["warnings"]
    assert sentence.startswith("batch:2: ")
    assert warning in sentence


def test_the_bars_show_means_and_the_ideal(tmp_path):
    ax = Figure().add_subplot()
    plots.plot_arms(ax, Results.read(store_study(tmp_path, SOUND)).cells)
    assert [bar.get_height() for bar in ax.patches] == [1200, 700]
    (ideal,) = [line for line in ax.lines if line.get_label().startswith("Ideal")]
    assert list(ideal.get_ydata()) == [600, 600]


def test_the_report_needs_no_jax_and_keeps_names_as_text(tmp_path):
    store_study(tmp_path, SOUND, workload="=1+$\\x$ [red]")
    program = "import sys; sys.modules['jax'] = None; from echo_bench.cli.app import main; main()"
    command = [sys.executable, "-c", program, "report", tmp_path]
    assert "=1+$\\x$ [red]" in subprocess.check_output(command, text=True)
    table = pd.read_csv(tmp_path / "report/summary.csv")
    assert list(table.fresh_examples_mean) == [1200, 700]
    assert table.workload[0].startswith("'=")
    for name in ("arms", "factor_fresh_examples", "factor_steps", "curves"):
        assert (tmp_path / f"report/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/FontFile2" in (tmp_path / f"report/{name}.pdf").read_bytes()
