"""Searches that drop trials and end looks early, against ones that do neither."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import echo_bench
from echo_bench.training.evaluation import Evaluator
from echo_bench.training.partial_looks import PartialLooks
from tests.running import BLOBS, curves, finish, run, sets, start, verdict, wait_for

SETTINGS = {"eval_every": "null", "validation_size": 2000, "budget": 3200}
SETTINGS["space"] = json.dumps({"learning_rate": {"min": 1e-4, "max": 0.01, "scaling": "log"}})
STUDY = ["sweep", BLOBS, "--arms", "none,fair:2", "--trials", 8, "--searches", 2, "--json"]
STUDY += sets(**SETTINGS)
METRICS = {"accuracy": sets(target=0.88), "cross_entropy": sets(target=0.29, goal="min")}


@pytest.fixture(scope="module", params=METRICS)
def study(request, tmp_path_factory):
    command = [*STUDY, *sets(metric=request.param), *METRICS[request.param]]
    folder = tmp_path_factory.mktemp("study")
    summary = run(*command, "--out", folder).json
    assert [cell["reached"] for cell in summary["cells"]] == [2, 2]
    return SimpleNamespace(command=command, folder=folder, summary=summary)


def test_the_winners_stay_and_every_stored_value_is_a_full_looks(study, tmp_path):
    exact = run(*study.command, *sets(drop_behind=False), "--out", tmp_path).json
    assert verdict(exact) == verdict(study.summary)
    ours, theirs = (pd.read_csv(x / "curves.csv") for x in (study.folder, tmp_path))
    timeless = [name for name in ours if "seconds" not in name]
    assert len(ours[timeless].merge(theirs[timeless])) == len(ours) < len(theirs) / 2
    for found, whole in zip(study.summary["cells"], exact["cells"], strict=True):
        assert found["steps_run"] < whole["steps_run"]


def test_far_fewer_examples_are_evaluated(study, tmp_path, monkeypatch):
    counts, rows, part = [], Evaluator.rows, Evaluator.of_examples

    def counted_rows(self, trials, batches=None, **more):
        counts[-1] += self.split.size * len(trials) * (batches is None)
        return rows(self, trials, batches, **more)

    def counted_part(self, trial, indices):
        counts[-1] += self.batch_size
        return part(self, trial, indices)

    monkeypatch.setattr(Evaluator, "rows", counted_rows)
    monkeypatch.setattr(Evaluator, "of_examples", counted_part)
    for drop in (True, False):
        counts.append(0)
        run(*study.command, "--no-prune", *sets(drop_behind=drop), "--out", tmp_path / str(drop))
    assert counts[0] < 0.6 * counts[1]


@pytest.mark.parametrize("options", [["--no-prune"], sets(cohort_size=1), sets(cohort_size=3)])
def test_cohorts_and_pruning_change_no_winner(study, tmp_path, options):
    assert verdict(run(*study.command, *options, "--out", tmp_path).json) == verdict(study.summary)


def test_workers_in_any_order_find_the_same_winners(study, tmp_path):
    for shard in (4, 0, 2, 1, 3):
        assert run(*study.command, f"--shard={shard}/5", "--out", tmp_path).code == 0
    assert verdict(run(*study.command, "--out", tmp_path).json) == verdict(study.summary)


@pytest.mark.slow
def test_a_killed_search_goes_on_to_the_same_curves(study, tmp_path):
    process = start(*study.command, *sets(checkpoint_seconds=0), "--out", tmp_path)
    wait_for(tmp_path, "cells/*/*/checkpoint-*", process)
    process.kill()
    assert finish(process).code == -9
    assert verdict(run(*study.command, "--out", tmp_path).json) == verdict(study.summary)
    assert curves(tmp_path) == curves(study.folder)


def test_a_replay_matches_the_rows_that_are_stored(study):
    replayed = run("replay", BLOBS, study.folder / "cells/none/search-00/trial-001.json")
    assert replayed.code == 0, replayed.stderr


def test_another_target_is_reported_with_a_warning_and_not_trained_for(study, tmp_path):
    copy = shutil.copytree(study.folder, tmp_path / "copy")
    easier = 0.85 if study.summary["target"] > 0.5 else 0.35
    warnings = run("report", copy, "--target", easier, "--json").json["warnings"]
    assert any("timed only by the full ones" in text for text in warnings)
    moved = sets(target=easier, stop_at=study.summary["target"])
    assert "looks ended once" in run(*study.command, *moved, "--out", copy).stderr


def test_a_callback_hears_only_of_full_looks(tmp_path, monkeypatch):
    monkeypatch.setattr("echo_bench.report.figures.drawing.kinds", lambda results: {})
    seen, settings = [], SETTINGS | {"eval_every": None, "trials": 4, "searches": 1}
    found = echo_bench.sweep(BLOBS, out=tmp_path, arms="none", callback=seen.append, **settings)
    rows = sorted([x.trial, x.values["step"], x.values["validation/accuracy"]] for x in seen)
    assert rows == found.curves[["trial", "step", "validation/accuracy"]].to_numpy().tolist()


def test_a_study_of_format_2_goes_on_with_exact_pruning(tmp_path):
    command = ["sweep", BLOBS, "--arms", "none", "--trials", 8, *sets(**SETTINGS), "--json"]
    run(*command, "--searches", 1, *sets(drop_behind=False), "--out", tmp_path / "old")
    stored = json.loads((path := tmp_path / "old/study.json").read_text())
    for values in (stored["config"], stored["cells"][0]["settings"]):
        del values["guard"], values["drop_behind"]
    stored["config"]["given"].remove("drop_behind")
    path.write_text(json.dumps(stored | {"format_version": 2}))
    assert run(*command, "--searches", 2, "--out", tmp_path / "old").code == 0
    run(*command, "--searches", 2, *sets(drop_behind=False), "--out", tmp_path / "new")
    assert curves(tmp_path / "old") == curves(tmp_path / "new")


def looks_at(metric, now, target, sign):
    """Partial looks at examples whose values are `now`, and the sizes of the parts they took."""
    taken = []

    def of_examples(trial, indices):
        taken.append(len(indices))
        return {metric: now[indices]}

    evaluator = SimpleNamespace(
        batch_size=len(now) // 8, own_size=len(now), of_examples=of_examples
    )
    return PartialLooks(evaluator, metric, sign, target, ()), taken


@pytest.mark.parametrize("sign", [1, -1])
def test_a_look_at_a_share_ends_early_only_if_it_misses(sign):
    random = np.random.default_rng(0)
    for _ in range(300):
        before = random.random(size := int(random.integers(8, 200))) < 0.8
        now = before ^ (random.random(size) < 0.1)
        target = (now.sum() + random.integers(-3, 4)) / size
        partial, _ = looks_at("m", now, target, sign)
        assert partial.may_meet(None, partial.reference({"m": before})) == partial.meets(now.mean())


@pytest.mark.parametrize("tail", [0.5, 1.5])
def test_a_look_at_a_loss_that_just_meets_the_target_goes_on_and_a_far_one_ends(tail):
    random = np.random.default_rng(0)
    for _ in range(500):
        before = random.lognormal(0, tail, 1000)
        now = before * random.lognormal(-0.1, 0.2, 1000)
        partial, _ = looks_at("loss", now, now.mean(), -1)
        assert partial.may_meet(None, partial.reference({"loss": before}))
        partial, taken = looks_at("loss", now, 0.6 * now.mean(), -1)
        assert not partial.may_meet(None, partial.reference({"loss": before}))
        assert sum(taken) <= 500
