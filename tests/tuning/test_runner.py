import json
import logging
import shutil
import threading

import jax
import pandas as pd
import pytest

from echo_bench.training.program import Program
from echo_bench.training.trainer import Trainer
from tests.running import BLOBS, contents, curves, finish, run, sets, start, verdict, wait_for

STUDY = ["sweep", BLOBS, "--arms", "none,batch:2,example:2.5", "--trials", 5, "--searches", 2]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    summary = run(*STUDY, "--out", folder, "--json").json
    assert [cell["reached"] for cell in summary["cells"]] == [2, 2, 2]
    return folder, summary


@pytest.fixture
def copy(reference, tmp_path):
    return shutil.copytree(reference[0], tmp_path / "copy")


def steps_run(summary):
    return sum(cell["steps_run"] for cell in summary["cells"])


def trial_files(folder):
    return {path: text for path, text in contents(folder).items() if path.name.startswith("trial-")}


@pytest.mark.parametrize("options", [["--no-prune"], sets(cohort_size=1), sets(cohort_size=2)])
def test_pruning_and_cohorts_save_steps_and_change_no_winner(reference, tmp_path, options):
    summary = run(*STUDY, *options, "--out", tmp_path, "--json").json
    assert verdict(summary) == verdict(reference[1])
    assert steps_run(summary) > steps_run(reference[1])


def test_halving_saves_steps_and_its_winners_do_not_depend_on_cohorts(tmp_path):
    study = ["sweep", BLOBS, "--arms", "none,example:2", "--trials", 8, "--searches", 2, "--json"]
    study += sets(objective="best_metric")
    ways = [[], sets(halving=True), sets(halving=True, cohort_size=3)]
    exact, halved, split = (
        run(*study, *x, "--out", tmp_path / str(n)).json for n, x in enumerate(ways)
    )
    assert verdict(halved) == verdict(split)
    assert steps_run(halved) < 0.7 * steps_run(exact)
    assert any("Halving stopped" in text for text in halved["warnings"])


def test_a_killed_sweep_finishes_with_the_same_winners(reference, tmp_path):
    process = start(*STUDY, *sets(cohort_size=1), "--out", tmp_path)
    wait_for(tmp_path, "cells/*/*/trial-*", process, count=3)
    process.kill()
    assert finish(process).code == -9
    kept = trial_files(tmp_path)
    assert not run("status", tmp_path, "--json").json["finished"]
    assert verdict(run(*STUDY, "--out", tmp_path, "--json").json) == verdict(reference[1])
    assert kept.items() <= trial_files(tmp_path).items()


def test_a_study_grows_into_the_one_that_was_asked_for_at_once(reference, tmp_path):
    run("sweep", BLOBS, "--arms", "none", "--trials", 2, "--searches", 1, "--out", tmp_path)
    kept = trial_files(tmp_path)
    assert verdict(run(*STUDY, "--out", tmp_path, "--json").json) == verdict(reference[1])
    assert kept.items() <= trial_files(tmp_path).items()


def test_only_a_cut_off_trial_runs_again(reference, copy):
    before, victim = trial_files(copy), copy / "cells/none/search-01/trial-002.json"
    victim.write_bytes(before[victim][:50])
    assert any("cannot be read" in text for text in run("report", copy, "--json").json["warnings"])
    summary = run(*STUDY, "--out", copy, "--json").json
    assert verdict(summary) == verdict(reference[1])
    assert not any("cannot be read" in text for text in summary["warnings"])
    assert [path for path, text in trial_files(copy).items() if text != before[path]] == [victim]


def test_all_arms_trials_and_seeds_share_one_compilation(tmp_path, caplog):
    with caplog.at_level(logging.DEBUG, "jax"):
        assert run(*STUDY, *sets(schedule="linear"), "--out", tmp_path).code == 0
    compiled = [text for text in caplog.messages if text.startswith("Finished XLA compilation")]
    # The model's and the optimizer's initialisation, augmentation, the step and evaluation.
    assert len(compiled) == 5


def test_searches_are_paired_across_cells_and_open_in_pandas(reference):
    trials = pd.read_csv(reference[0] / "trials.csv")
    assert set(trials.groupby(["search", "trial"])["hparams/learning_rate"].nunique()) == {1}
    assert trials["hparams/learning_rate"].nunique() == 10
    table = pd.read_csv(reference[0] / "curves.csv")
    assert table.groupby(["arm", "search", "trial"]).step.max().sum() == steps_run(reference[1])
    assert pd.read_json(reference[0] / "study.json", typ="series")["format_version"] == 3
    (environment,) = (reference[0] / "environments").iterdir()
    assert json.loads(environment.read_text())["packages"]["jax"] == jax.__version__


def test_diverged_trials_are_replaced(tmp_path):
    space = json.dumps([{"learning_rate": rate} for rate in (1e38, 0.001, 1e38, 0.2, 0.3)])
    options = ["--arms", "none", "--searches", 1, "--trials", 2, "--space", space]
    (cell,) = run("sweep", BLOBS, *options, "--out", tmp_path, "--json").json["cells"]
    assert (cell["trials"]["diverged"], sum(cell["trials"].values())) == (2, 4)
    assert cell["winners"][0]["trial"] == 3


def test_best_metric_spends_every_budget(tmp_path):
    summary = run(*STUDY, *sets(objective="best_metric"), "--out", tmp_path, "--json").json
    assert [cell["steps_run"] for cell in summary["cells"]] == [600, 1200, 1500]
    best = (
        pd.read_csv(tmp_path / "curves.csv").groupby(["arm", "search"])["validation/accuracy"].max()
    )
    assert [winner["value"] for winner in summary["cells"][0]["winners"]] == list(best["none"])
    assert (summary["target"], summary["cells"][1]["gain"]) == (None, None)


def test_a_space_may_choose_the_optimizer_and_the_models_options(tmp_path):
    space = json.dumps({"optimizer": ["nesterov", "heavy_ball"], "scale": [0.1, 1]})
    options = ["--arms", "none", "--searches", 1, "--trials", 4, "--space", space]
    assert run("sweep", BLOBS, *options, "--out", tmp_path).code == 0
    assert pd.read_csv(tmp_path / "curves.csv").query("step == 4").train_loss.nunique() == 4


def test_the_target_may_move_up_to_the_value_that_trials_stopped_at(reference, tmp_path):
    run(*STUDY, *sets(target=0.5, stop_at=0.9), "--out", tmp_path)
    kept = trial_files(tmp_path)
    moved = run(*STUDY, *sets(stop_at=0.9), "--out", tmp_path, "--json").json
    assert (verdict(moved), trial_files(tmp_path)) == (verdict(reference[1]), kept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (sets(budget=1000), "budget is 960, not 1000"),
        (sets(target=0.5), "target is 0.88, not 0.5"),
        (["--seed", 1], "seed is 0, not 1"),
        (["--space", "momentum"], "space"),
        (["--grid", "batch_size=16"], "grid"),
    ],
)
def test_a_different_study_is_refused_and_nothing_changes(copy, options, message):
    before = contents(copy)
    result = run(*STUDY, *options, "--out", copy)
    assert (result.code, contents(copy)) == (2, before)
    assert message in result.stderr


def test_the_workloads_code_is_fingerprinted_but_not_its_comments(copy, tmp_path):
    edited = tmp_path / "blobs.py"
    edited.write_text(BLOBS.read_text().replace("A workload that", "One that") + "# tidy\n")
    assert run("sweep", edited, *STUDY[2:], "--out", copy).code == 0
    edited.write_text(BLOBS.read_text().replace("0.3 *", "0.4 *"))
    assert "source code has changed" in run("sweep", edited, *STUDY[2:], "--out", copy).stderr


def test_from_takes_over_only_unchanged_cells(reference, tmp_path):
    grid = ["--grid", "buffer_size=32,64", "--from", reference[0]]
    summary = run(*STUDY, *grid, "--out", tmp_path, "--json").json
    assert [x[1:] for x in verdict(summary)[:3]] == [x[1:] for x in verdict(reference[1])]
    old = set(trial_files(reference[0]).values())
    for path, text in trial_files(tmp_path).items():
        assert (text in old) == ("buffer_size-32" in str(path))


def test_a_failed_trial_exits_with_one_and_runs_again(reference, tmp_path, monkeypatch):
    original = Program.start

    def fail_in_cohorts(self, seed, steps, hparams):
        if len(hparams) > 1:
            raise RuntimeError("out of memory")
        return original(self, seed, steps, hparams)

    with monkeypatch.context() as patch:
        patch.setattr(Program, "start", fail_in_cohorts)
        assert run(*STUDY, "--out", tmp_path).code == 1
    assert "out of memory" in run("report", tmp_path, "--json").json["warnings"][0]
    assert verdict(run(*STUDY, "--out", tmp_path, "--json").json) == verdict(reference[1])


def test_adding_an_arm_leaves_the_trials_and_searches_as_they_are(copy):
    summary = run("sweep", BLOBS, "--arms", "batch:3", "--out", copy, "--json").json
    assert (summary["trials"], [cell["searches"] for cell in summary["cells"]]) == (5, [2] * 4)
    assert len(run("sweep", BLOBS, "--out", copy, "--json").json["cells"]) == 4


def test_a_dry_run_is_refused_where_the_run_would_be(copy):
    assert run(*STUDY, *sets(budget=500), "--dry-run", "--out", copy).code == 2


def test_gains_that_the_settings_inflate_get_a_warning(tmp_path):
    options = ["--arms", "none,example:8", "--trials", 2, "--searches", 1, "--out", tmp_path]
    summary = run("sweep", BLOBS, *options, *sets(target=0.1, buffer_size=999), "--json").json
    assert summary["cells"][1]["gain"] == 8
    assert summary["answer"].startswith("No gain is known")
    for cause in ("at its first evaluation", "lower buffer_size", "more looks"):
        assert any(cause in text for text in summary["warnings"])


def test_a_policys_name_is_an_arm_and_equals_the_spaced_setting(tmp_path):
    small = ["sweep", BLOBS, "--trials", 2, "--searches", 1, "--arms"]
    assert run(*small, "spaced:2", "--out", tmp_path / "named", figures=True).code == 0
    assert run(*small, "example:2", *sets(spaced=True), "--out", tmp_path / "set").code == 0
    assert run(*small, "example:2", "--out", tmp_path / "shuffled").code == 0
    found = [
        dict(sorted(curves(tmp_path / x).items())).values() for x in ("named", "set", "shuffled")
    ]
    assert list(found[0]) == list(found[1]) != list(found[2])


def test_trials_in_threads_have_the_curves_of_trials_that_run_alone(tmp_path, monkeypatch):
    names, rehearse = set(), Trainer.rehearse

    def noting_threads(self, program, hparams):
        found, step = rehearse(self, program, hparams), program.advance
        program.advance = lambda *x: names.add(threading.current_thread().name) or step(*x)
        return found

    monkeypatch.setattr(Trainer, "rehearse", noting_threads)
    for size in (1, 5):
        run(*STUDY, "--no-prune", *sets(cohort_size=size), "--out", tmp_path / str(size))
        assert (len(names) > 1) == (size > 1 and jax.device_count() == 1)
    assert curves(tmp_path / "1") == curves(tmp_path / "5")
