"""Real processes that talk over loopback."""

import bisect
import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from echo_bench.study.looks import equal_looks
from tests.echoing.test_own_policy import HARDEST
from tests.running import BLOBS, curves, finish, run, sets, start, start_hosts, verdict, wait_for

pytestmark = pytest.mark.slow

NORMED = BLOBS.with_name("normed.py")
SLOW = BLOBS.with_name("slow_blobs.py")
ENDLESS = sets(target=1, budget=1e9, eval_every=10_000)


EXCHANGE = """
import random
from jax.experimental import multihost_utils
from echo_bench.training import hosts

hosts.connect()
hosts._MOST_BYTES, sizes = 8192, set()
for name in ("broadcast_one_to_all", "process_allgather"):
    send = getattr(multihost_utils, name)
    setattr(multihost_utils, name, lambda x, send=send: sizes.add(x.nbytes) or send(x))
for length in (0, *range(4060, 4080), *range(12255, 12270), 100_000):
    messages = [random.Random(host).randbytes(length // (host + 1)) for host in (0, 1)]
    assert hosts.on_first(lambda: messages[hosts.index()]) == messages[0]
    assert hosts.gather(messages[1 - hosts.index()]) == messages[::-1]
print(max(sizes))
"""


def test_a_message_of_any_length_arrives_in_bounded_pieces():
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"ECHO_BENCH_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}"}
    shared |= {"ECHO_BENCH_PROCESSES": "2", "JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", EXCHANGE],
            env=os.environ | shared | {"ECHO_BENCH_PROCESS_ID": str(host)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for host in (0, 1)
    ]
    for done in map(finish, processes):
        assert (done.code, done.stdout.split()[-1:]) == (0, ["8192"]), done.stderr


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys() != set()
    for trial, curve in ours.items():
        assert curve["reads"] == theirs[trial]["reads"]
        for name, values in curve.items():
            np.testing.assert_allclose(values, theirs[trial][name], rtol=1e-3, atol=1e-5)


def test_two_hosts_give_the_curves_of_one_for_every_arm_and_validation_size(tmp_path):
    command = ["sweep", NORMED, "--trials", 2, "--searches", 1, "--json"]
    command += [
        "--grid",
        "validation_size=1,5,37",
        *sets(objective="best_metric", budget=160, shards=2),
    ]
    first, second = map(finish, start_hosts(2, *command, "--out", tmp_path / "two", devices=2))
    assert len(first.json["cells"]) == 12
    assert "4 x cpu (cpu) on 2 hosts" in first.stderr
    assert (second.code, second.stdout) == (0, "")
    assert finish(start(*command, "--out", tmp_path / "one", devices=4)).code == 0
    assert_close(curves(tmp_path / "two"), curves(tmp_path / "one"))


def test_two_hosts_end_looks_early_and_find_the_winners_of_one(tmp_path):
    command = ["sweep", BLOBS, "--arms", "none", "--trials", 4, "--searches", 2, "--json"]
    command += sets(eval_every="null", validation_size=1001, shards=2, target=0.87)
    command += ["--grid", "seed=0,1"]
    first, _ = map(finish, start_hosts(2, *command, "--out", tmp_path / "two"))
    command += sets(placement="all_devices")
    one = finish(start(*command, "--out", tmp_path / "one", devices=2))
    assert [cell["reached"] for cell in first.json["cells"]] == [2, 2]
    assert_close(curves(tmp_path / "two"), curves(tmp_path / "one"))
    assert verdict(first.json) == verdict(one.json)


def test_two_hosts_resume_fair_and_a_policy_that_needs_losses_as_one_would(tmp_path):
    (tmp_path / "hardest.py").write_text(HARDEST)
    command = ["sweep", NORMED, "--arms", f"{tmp_path}/hardest.py:2,fair:3", "--trials", 1]
    command += sets(searches=1, target=1, budget=2400, eval_every=100, shards=2, memory=200)
    command += sets(buffer_on_device=True, space='{"learning_rate": {"feasible_points": [0.01]}}')
    processes = start_hosts(2, *command, "--out", tmp_path / "two")
    wait_for(tmp_path, "two/cells/*/*/points.json", *processes)
    processes[1].send_signal(signal.SIGTERM)
    assert [finish(process).code for process in processes] == [75, 75]
    assert list(tmp_path.glob("two/cells/hardest*/*/checkpoint-*"))
    assert [finish(x).code for x in start_hosts(2, *command, "--out", tmp_path / "two")] == [0, 0]
    assert finish(start(*command, "--out", tmp_path / "one", devices=2)).code == 0
    assert_close(curves(tmp_path / "two"), curves(tmp_path / "one"))


def test_sigterm_to_one_host_stops_all_and_one_host_goes_on_with_their_shards(tmp_path):
    command = [
        "train",
        NORMED,
        "--arm",
        "example:2",
        *sets(target=1, budget=12_000, eval_every=500),
    ]
    processes = start_hosts(2, *command, "--out", tmp_path / "stopped")
    wait_for(tmp_path, "stopped/cells/*/*/points.json", *processes)
    processes[1].send_signal(signal.SIGTERM)
    assert [finish(process).code for process in processes] == [75, 75]
    assert list(tmp_path.glob("stopped/cells/*/*/checkpoint-*"))
    assert run(*command, "--out", tmp_path / "stopped").code == 0
    assert run(*command, *sets(shards=2), "--out", tmp_path / "whole").code == 0
    assert_close(curves(tmp_path / "stopped"), curves(tmp_path / "whole"))


def test_hosts_resume_one_hosts_checkpoint(tmp_path):
    command = ["train", NORMED, *sets(target="none", budget=16_000, eval_every=500)]
    process = start(*command, "--out", tmp_path / "stopped")
    wait_for(tmp_path, "stopped/cells/*/*/points.json", process)
    process.terminate()
    assert finish(process).code == 75
    assert [finish(p).code for p in start_hosts(2, *command, "--out", tmp_path / "stopped")] == [
        0,
        0,
    ]
    assert run(*command, "--out", tmp_path / "whole").code == 0
    assert_close(curves(tmp_path / "stopped"), curves(tmp_path / "whole"))


@pytest.mark.parametrize("victim", [0, 1])
def test_when_a_host_dies_the_other_exits_with_an_error(tmp_path, victim):
    processes = start_hosts(2, "train", BLOBS, *ENDLESS, "--out", tmp_path)
    wait_for(tmp_path, "cells/*/*/points.json", *processes)
    processes[victim].kill()
    assert 0 not in [finish(process).code for process in processes]


def test_each_host_paces_its_own_shard_and_one_host_replays_both(tmp_path):
    command = ["train", SLOW, "--arm", "example:auto", "--out", tmp_path, "--json"]
    command += sets(buffer_on_device=True, schedule="linear", target=1, eval_every="none")
    first, _ = map(finish, start_hosts(2, *command, devices=2))
    trial = first.json["trial"]
    assert ["0" in pace for pace in trial["pace"]] == [True, True]
    steps = trial["curve"]["step"][-1]
    fresh = sum(8 * pace[:steps].count("1") for pace in trial["pace"])
    assert trial["curve"]["fresh_examples"][-1] == fresh >= 960
    so_far = [sum(8 * pace[:n].count("1") for pace in trial["pace"]) for n in range(steps + 1)]
    assert trial["curve"]["step"] == [bisect.bisect_left(so_far, x) for x in equal_looks(960, 16)]
    (file,) = tmp_path.glob("cells/*/*/trial-000.json")
    replayed = json.loads(run("replay", SLOW, file, "--json").stdout)["curve"]
    assert_close(
        {0: {k: x for k, x in replayed.items() if "seconds" not in k}}, {0: trial["curve"]}
    )
