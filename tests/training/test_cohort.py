import threading
from contextlib import nullcontext

import numpy as np
import pytest

from echo_bench.training import devices
from echo_bench.training.clock import Clock
from tests.running import BLOBS, finish, run, sets, start


def test_each_evaluation_records_its_counts_and_times(tmp_path):
    options = sets(target=1, budget=400, eval_every=20, steps_per_call=6)
    trial = run("train", BLOBS, "--arm", "example:2", *options, "--out", tmp_path, "--json").json[
        "trial"
    ]
    curve = trial["curve"]
    assert trial["status"] == "exhausted"
    assert curve["step"] == [20, 40, 50]
    assert curve["examples"] == [320, 640, 800]
    assert curve["fresh_examples"] == [160, 320, 400]
    assert curve["reads"] == [176, 336, 416]
    assert curve["seconds"] == sorted(curve["seconds"])
    assert all(
        0 < a < b for a, b in zip(curve["input_wait_seconds"], curve["seconds"], strict=True)
    )


@pytest.mark.parametrize("rate", [1e4, 1e38])
def test_a_loss_that_blows_up_or_overflows_is_divergence(tmp_path, rate):
    result = run("train", BLOBS, *sets(learning_rate=rate, target=0.1), "--out", tmp_path, "--json")
    assert result.json["trial"]["status"] == "diverged"
    assert "every trial diverged" in result.json["warnings"][0]


def test_two_devices_follow_the_curve_of_one(tmp_path):
    command = ["train", BLOBS, "--arm", "example:2", "--json"]
    command += sets(target="none", validation_size=5, microbatch_size=4)
    two = start(*command, "--out", tmp_path / "two", devices=2)
    one = run(*command, "--out", tmp_path / "one").json["trial"]["curve"]
    result = finish(two)
    assert "Devices: 2 x cpu" in result.stderr
    for name in ("reads", "train_loss", "validation/cross_entropy", "validation/accuracy"):
        np.testing.assert_allclose(result.json["trial"]["curve"][name], one[name], rtol=1e-4)


def test_a_batch_must_divide_among_the_devices(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "count", lambda: 3)
    result = run("train", BLOBS, "--out", tmp_path / "out")
    assert result.code == 2
    assert "batch_size 16 does not divide among 3 devices" in result.stderr


@pytest.mark.parametrize("under_way", [False, True])
def test_no_read_starts_or_arrives_while_the_clock_is_stopped(under_way):
    clock, started, finish_read = Clock(), threading.Event(), threading.Event()

    def read():
        with clock.on_clock():
            started.set()
            finish_read.wait()

    reader = threading.Thread(target=read)
    with clock.running() if under_way else nullcontext():
        reader.start()
        assert started.wait(None if under_way else 0.05) == under_way
    finish_read.set()
    reader.join(0.05)
    assert reader.is_alive()
    with clock.running():
        reader.join()


@pytest.mark.parametrize(("stage", "waits"), [("read", True), ("augment", False)])
def test_after_a_stop_a_stage_waits_for_its_own_work_under_way(stage, waits):
    clock, started, finish = Clock(), [threading.Event(), threading.Event()], threading.Event()

    def work(number, stage):
        with clock.on_clock(stage):
            started[number].set()
            finish.wait()

    threads = [
        threading.Thread(target=work, args=x, daemon=True) for x in enumerate(["read", stage])
    ]
    with clock.running():
        threads[0].start()
        started[0].wait()
    with clock.running():
        threads[1].start()
        assert started[1].wait(0.05 if waits else 60) != waits
        finish.set()
        for thread in threads:
            thread.join()


def test_the_parts_of_a_trials_time_add_up_to_no_more_than_it_took(tmp_path):
    time = run("train", BLOBS, *sets(target="none"), "--out", tmp_path, "--json").json["time"]
    parts = [time[key] for key in ("waiting", "stepping", "compiling", "evaluating")]
    assert min(parts) > 0
    assert sum(parts) + time["other"] == pytest.approx(time["elapsed"], abs=0.002)


def test_an_idle_accelerator_is_noticed(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(devices, "platform", lambda: "cpu")
    card = tmp_path / "sys/bus/pci/devices/0000:00:04.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x1ae0\n")
    (card / "device").write_text("0x0042\n")
    assert devices.idle_accelerator(tmp_path) is None
    (card / "device").write_text("0x0063\n")
    assert devices.idle_accelerator(tmp_path) == "tpu"
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidia0").touch()
    assert devices.idle_accelerator(tmp_path) == "cuda"
