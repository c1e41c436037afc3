"""New pods: the real gcloud, against a server that plays the states."""

import io
import socket
import sys
from pathlib import Path

import pytest

from tests.cluster.helping import HOSTILE, PLACE, SMALL, own_workload, states, until, winners
from tests.running import run

pytestmark = pytest.mark.cluster

OUT = f"gs://bucket/{HOSTILE}"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def launch(*more, study="digits"):
    return run("launch", "tpu", study, "--out", OUT, *PLACE, "--accelerator", "v5e-16", *more)


def commands(text):
    return [
        line.removeprefix("$ ") for line in text.splitlines() if "gcloud compute tpus q" in line
    ]


def test_pods_are_requested_as_the_dry_run_says(cloud):
    options = ("--spot", "--workers", 2, "--service-account", "a@b.c", "--create-flag=--network=n")
    cloud.roles = {"roles/editor": ["serviceAccount:a@b.c"]}
    printed = launch(*options, "--dry-run").stdout
    assert not cloud.objects
    done = launch(*options, "--yes")
    assert done.code == 0, done.stderr
    assert commands(done.stderr) == commands(printed)[-2:]
    assert done.stderr.index("one spot v5litepod-16") < done.stderr.index("$ gcloud")

    first, second = cloud.requests
    node = cloud.node_of(first)
    assert "spot" in cloud.requests[first]
    assert node["acceleratorType"] == "v5litepod-16"
    assert node["runtimeVersion"] == "v2-alpha-tpuv5-lite"
    assert (node["serviceAccount"]["email"], node["networkConfig"]["network"]) == ("a@b.c", "n")
    assert node["metadata"]["startup-script"] in printed
    assert "--shard 1/2" in cloud.node_of(second)["metadata"]["startup-script"]


def test_launching_again_replaces_suspended_and_failed_pods_only(cloud):
    options = ("--workers", 7, "--no-account-check", "--yes")
    assert launch(*options).code == 0
    assert not any("spot" in request for request in cloud.requests.values())
    names = list(cloud.requests)
    played = [
        "CREATING",
        "ACCEPTED",
        "WAITING_FOR_RESOURCES",
        "PROVISIONING",
        "ACTIVE",
        "SUSPENDED",
    ]
    for name, state in zip(names, played, strict=False):
        cloud.set_state(name, state)
    cloud.set_state(names[6], "FAILED", failedData={"error": {"message": "No capacity"}})
    assert states(OUT) == [*played, "FAILED"]
    assert "No capacity" in run("launch", "status", OUT).stdout

    cloud.changes.clear()
    assert "in place of the SUSPENDED one" in launch(*options).stderr
    assert cloud.changes == [(verb, name) for name in names[5:] for verb in ("delete", "create")]

    cloud.changes.clear()
    for state in ("SUSPENDING", "DELETING"):
        cloud.set_state(names[0], state)
        done = launch(*options)
        assert (done.code, state in done.stderr, cloud.changes) == (1, True, [])


def test_cancel_deletes_only_what_was_created_and_all_that_it_can(cloud):
    assert launch("--workers", 3, "--no-account-check", "--yes").code == 0
    foreign, stuck, ours = cloud.requests
    del cloud.node_of(foreign)["labels"]
    cloud.refusing[stuck] = "Try later"
    done = run("launch", "cancel", OUT)
    assert (done.code, "Try later" in done.stderr) == (1, True)
    assert list(cloud.requests) == [foreign, stuck]
    cloud.set_state(foreign, "SUSPENDED")
    done = launch("--workers", 3, "--no-account-check", "--yes")
    assert (done.code, "did not create it" in done.stderr) == (2, True)
    assert cloud.changes[3:] == [("delete", ours)]


def test_a_smaller_launch_waits_for_the_earlier_one_and_clears_its_remains(cloud):
    assert launch("--workers", 2, "--no-account-check", "--yes").code == 0
    first, second = cloud.requests
    assert "still at work" in launch("--no-account-check", "--yes").stderr
    for name in (first, second):
        cloud.set_state(name, "SUSPENDED")
    assert launch("--no-account-check", "--yes").code == 0
    assert cloud.changes[2:] == [("delete", first), ("delete", second), ("create", first)]


def test_nothing_is_created_without_consent_data_or_the_right_to_release(cloud, monkeypatch):
    assert "Add --yes" in launch().stderr
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", Terminal("n\n"))
        assert "Aborted" in launch("--no-account-check").stderr
    assert "does not exist" in launch("--yes", "--data", "gs://bucket/none").stderr
    assert "cifar10 needs --data" in launch("--yes", study="cifar10").stderr
    cloud.roles = {"roles/tpu.viewer": cloud.roles["roles/tpu.admin"]}
    assert "add-iam-policy-binding my-project" in launch("--yes").stderr
    assert not cloud.changes
    assert not cloud.objects


def test_a_pod_installs_runs_and_releases_itself_with_the_laptop_gone(cloud, tools, make_host):
    workload = own_workload(Path(HOSTILE, "mine.py"), "import beside_mine")
    Path(HOSTILE, "beside_mine.py").touch()
    options = (*SMALL, "--searches", 1, "--set", "precision=float32")
    assert launch("--yes", *options, study=workload).code == 0
    (name,) = cloud.requests
    cloud.set_state(name, "ACTIVE")

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    host = make_host(
        cloud=cloud,
        # Packages come from a cache in place of an index, and a CPU stands in for the TPU.
        PIP_NO_INDEX="1",
        PIP_FIND_LINKS=str(tools / "wheels"),
        UV_OFFLINE="1",
        UV_EXCLUDE=str(tools / "left-out.txt"),
        UV_CACHE_DIR=str(tools / "uv-cache"),
        JAX_PLATFORMS="cpu",
        ECHO_BENCH_COORDINATOR=f"127.0.0.1:{port}",
        ECHO_BENCH_PROCESSES="1",
        ECHO_BENCH_PROCESS_ID="0",
    )
    (host.bin / "python3").symlink_to(Path(sys.executable).resolve())
    host.boot(cloud.node_of(name)["metadata"]["startup-script"])
    assert run("sweep", workload, "--out", "local", *options).code == 0
    until(host.is_idle)

    assert "Ended with exit code 0." in run("launch", "logs", OUT).stdout, host.log
    assert (cloud.requests, states(OUT)) == ({}, ["RELEASED"])
    assert winners(OUT) == winners("local")
    assert "nothing to start" in launch("--yes", *options, study=workload).stderr
