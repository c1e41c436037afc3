from dataclasses import replace

import h5py
import numpy as np
import pytest

import echo_bench
from echo_bench.profiling import loaders, remedies
from echo_bench.profiling.own_loader import LoaderSubject
from echo_bench.profiling.prediction import predict, remedy_of
from echo_bench.profiling.stages import Stages
from echo_bench.profiling.subjects import WorkloadSubject
from echo_bench.report.results import Results
from tests.running import BLOBS, run
from tests.studies import store_study

IDLE = Stages(10, read=0, decode=0, host_augment=0, batch=0, transfer=0, augment=0.25, step=0.75)
LOADER = """import time, numpy as np
def batches(workers=0, batch_size=8):
    for _ in range(5):
        time.sleep(0.01)
        yield {"x": np.ones((batch_size, 3)), "name": ["a"] * batch_size}
"""


@pytest.mark.parametrize(
    ("times", "bottleneck", "arm", "saved"),
    [
        ({"read": 0.9}, "step", None, 1),
        ({"read": 4, "decode": 2}, "read", "fair:6", 6),
        ({"read": 1, "decode": 1.5}, "decode", "fair:2.5", 2.5),
        ({"read": 1, "host_augment": 4}, "host_augment", "after_augment:4", 4),
        ({"read": 15, "host_augment": 3}, "read", "fair:5", 5),
        ({"transfer": 3}, "transfer", "batch:3", 3),
        ({"read": 7, "transfer": 1, "on_cpu": True}, "read", "fair:3.5", 3.5),
        ({"read": 100}, "read", "fair:16", 16),
        # Each larger factor would save a little more of the batching, and repeat far more.
        ({"batch": 1, "on_cpu": True}, "step", "batch:1.25", 2 / 1.8),
    ],
)
def test_the_advice_is_the_echo_that_is_expected_to_save_most(times, bottleneck, arm, saved):
    echo = remedies.echo(stages := replace(IDLE, **times)) or remedies.nothing("")
    assert (stages.bottleneck, echo.arm, echo.high) == (bottleneck, arm, saved)


def test_r_and_the_idle_share_are_the_papers():
    stages = replace(IDLE, read=4, decode=2)
    assert (stages.ratio, stages.idle_share) == pytest.approx((6, 5 / 6))


def test_on_a_cpu_batching_and_transfer_take_time_from_the_step():
    stages = replace(IDLE, read=6, batch=0.25, transfer=0.25, on_cpu=True)
    echo = remedies.echo(stages)
    assert (stages.ratio, echo.arm, echo.high) == (4, "fair:4", 4)
    assert replace(stages, read=1.25).bottleneck == "step"


@pytest.mark.parametrize(
    ("read", "seconds", "best"),
    [
        (6, [600, 360, 400], "batch:2"),
        (0.5, [100, 120, 400], "none"),
        (16, [1600, 960, 800], "batch:8"),
    ],
)
def test_the_best_arm_of_a_study_depends_on_r(tmp_path, read, seconds, best):
    results = Results.read(
        store_study(tmp_path, {"none": [100], "batch:2": [120], "batch:8": [400]})
    )
    found = predict(results, replace(IDLE, read=read), lambda cell: (0.25, 0.75))
    assert ([cell.time for cell in found.cells], found.best) == (seconds, best)


def test_a_short_run_that_is_slower_than_its_stages_slows_the_prediction(tmp_path):
    results = Results.read(store_study(tmp_path, {"none": [100], "batch:8": [400]}))
    runs = {"none": (9, 10), "batch:8": (2, 1.25)}
    found = predict(results, replace(IDLE, read=6), lambda _: (0.25, 0.75), lambda x: runs[x.arm])
    assert [cell.time for cell in found.cells] == pytest.approx([1.5 * 600, 2 * 400])


@pytest.fixture
def starved(tmp_path, monkeypatch):
    measure, in_training = WorkloadSubject.measure, WorkloadSubject.in_training

    def as_modelled(self, cell, seconds):
        step, reads = in_training(self, cell, seconds)
        assert step > 0
        assert reads == 16 or cell.arm != "none"
        return max(3 * reads / 16, 1), reads

    def slow(self, seconds):
        stages = measure(self, seconds)
        assert min(stages.read, stages.batch, stages.transfer, stages.device) > 0
        return replace(IDLE, batch_size=16, read=3)

    monkeypatch.setattr(WorkloadSubject, "measure", slow)
    monkeypatch.setattr(WorkloadSubject, "device_seconds", lambda *_, **__: (0.25, 0.75))
    monkeypatch.setattr(WorkloadSubject, "in_training", as_modelled)
    monkeypatch.chdir(tmp_path)
    return ["profile", BLOBS, "--seconds", 0.02, "--set", "target=0.8"]


def test_a_starved_workload_gets_a_call_and_a_study_of_it_is_read(tmp_path, starved):
    document = run(*starved, "--json").json
    assert (document["call"], document["arm"]) == ("echo_bench.echo(loader)", "fair:3")
    advised = document["recommendation"]
    assert (advised["action"], advised["share_saved_range"]) == ("echo", [0, 1 - 1 / 3])
    assert (tmp_path / "runs/profile/profile.png").exists()
    study = ["--arms", "none,fair:3", "--searches", 3, "--trials", 8, "--confirm", 1]
    assert run("sweep", BLOBS, *starved[-2:], *study, "--out", "runs/pilot").code == 0
    assert run(*starved, "--study", "runs/pilot").stdout.count("Recommendation:") == 1
    assert (
        "a study of blobs, not digits" in run("profile", "digits", "--study", "runs/pilot").stderr
    )


def test_data_that_is_passed_over_many_times_gets_a_cache(starved):
    advised = run(*starved, "--set", "budget=40000", "--json").json["recommendation"]
    # Of 75 epochs, the first takes 3 units of time and the others 1.
    assert (advised["action"], advised["share_saved"]) == ("cache", pytest.approx(1 - 77 / 225))
    assert "Echoing would save about 56%" in advised["why"]


def test_a_pilot_turns_the_guess_into_seconds(starved):
    document = run(*starved, "--pilot", "--set", "eval_every=1", "--json").json
    plain, fair = echo_bench.load("runs/profile/pilot").summary["cells"]
    times = {cell["label"]: cell["seconds"] for cell in document["prediction"]["cells"]}
    assert times["none"] == pytest.approx(3 * plain["reads"]["mean"] / 16)
    assert fair["steps"]["mean"] <= times["fair:3"] <= fair["steps"]["mean"] + 3
    assert document["recommendation"]["seconds_now"] == times["none"]
    assert document["call"] in (None, 'echo_bench.echo(loader, 3, level="example", policy="fair")')
    assert "--pilot trains a workload" in run(*starved, "--pilot", "--study", "x").stderr


@pytest.mark.parametrize(
    ("echoing", "action", "saved"),
    [([190, 250, 110], "nothing", 0), ([110, 130, 120], "echo", 400 - 240)],
)
def test_a_study_decides_and_echoing_must_be_shown_to_help(tmp_path, echoing, action, saved):
    results = Results.read(store_study(tmp_path, {"none": [100, 110, 90], "batch:2": echoing}))
    predicted = predict(results, replace(IDLE, read=4), lambda cell: (0.25, 0.75))
    assert predicted.best == "batch:2"
    advised = remedy_of(results, predicted, "")
    assert (advised.action, 400 - 400 / advised.gain) == (action, pytest.approx(saved))
    assert ("not shown to help" in advised.why) == (action == "nothing")


def test_more_workers_go_before_echoing_where_they_end_the_wait(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(LOADER)
    monkeypatch.chdir(tmp_path)
    timings = iter([9] * 4)
    monkeypatch.setattr(LoaderSubject, "measure", lambda *_: replace(IDLE, read=6))
    monkeypatch.setattr(loaders, "seconds_per_example", lambda *_: next(timings, 0.1))
    document = run("profile", "mine:batches", "--step-time", 1, "--json").json
    advised = document["recommendation"]
    assert (advised["action"], document["call"]) == ("workers", None)
    assert advised["share_saved"] == pytest.approx(5 / 6)
    assert advised["what"].startswith("Read with workers=")


ROWS = """import h5py, numpy as np
def batches():
    images, random = h5py.File("data.h5", rdcc_nbytes=0)["x"], np.random.default_rng(0)
    for _ in range(100):
        yield {"x": np.stack([images[i] for i in random.integers(len(images), size=8)])}
"""


def test_a_store_that_is_read_by_the_row_gets_whole_chunks_before_an_echo(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        values = np.random.default_rng(0).integers(9, size=(4096, 512), dtype=np.uint8)
        file.create_dataset("x", data=values, chunks=(1024, 512), compression="gzip")
    (tmp_path / "mine.py").write_text(ROWS)
    monkeypatch.chdir(tmp_path)
    document = run("profile", "mine:batches", "--seconds", 0.2, "--step-time", 0.001, "--json").json
    advised = document["recommendation"]
    assert (advised["action"], document["call"]) == ("chunks", None)
    assert advised["what"].startswith("Read whole chunks of 1,024 rows")


def test_your_own_loader_is_profiled_against_a_step_time(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(LOADER)
    monkeypatch.chdir(tmp_path)
    command = ["profile", "mine:batches", "--seconds", 0.01, "--step-time"]
    document = run(*command, 0.002, "--loaders", "--json").json
    # Sleeping takes at least as long as was asked for.
    assert document["R"] >= 5
    assert {row["batch_size"] for row in document["loaders"]} == {2, 4, 8}
    assert len({row["workers"] for row in document["loaders"]}) > 2
    assert "Echoing cannot help" in run(*command, 100).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mine:batches"], "needs --step-time"),
        (["mine.py:batchs", "--step-time", 1], "Did you mean 'batches'"),
        (["missing:batches", "--step-time", 1], "Cannot import missing"),
        (["mine:broken", "--step-time", 1], "line 6: mine:broken raised ZeroDivisionError"),
        (["digits", "--step-time", 1], "step is measured"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, arguments, message):
    (tmp_path / "mine.py").write_text(LOADER + "def broken(): 1 / 0")
    monkeypatch.chdir(tmp_path)
    result = run("profile", *arguments)
    assert result.code == 2
    assert message in result.stderr
