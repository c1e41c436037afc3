"""JobSets on a real API server that has JobSet's published schema."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from tests.cluster.helping import HOSTILE, states, until, words
from tests.cluster.kubernetes import CONTEXT, serving
from tests.running import run

pytestmark = pytest.mark.cluster

OUT = f"gs://bucket/{HOSTILE} $$ $(JOB_COMPLETION_INDEX)"
SLICE = ("--accelerator", "v6e", "--topology", "4x4")
GKE = "cloud.google.com"


@pytest.fixture(scope="module")
def _api_server(tools, tmp_path_factory):
    with serving(tools / "kubernetes/bin", tmp_path_factory.mktemp("kubernetes")) as server:
        server.kubectl("create", "serviceaccount", "default")
        yield server


@pytest.fixture
def cluster(_api_server, cloud, real_data, tmp_path, monkeypatch):
    (tmp_path / "bin/kubectl").symlink_to(_api_server.programs / "kubectl")
    monkeypatch.setenv("KUBECONFIG", str(_api_server.config))
    if not _api_server.items("crd"):
        _api_server.kubectl("create", f"--filename={real_data}/jobset/jobsets.crd.yaml")
        until(lambda: _api_server.kubectl("get", "jobsets", "-o", "json", check=False))
    _api_server.kubectl("delete", "jobsets,pods", "--all", "--force")
    return _api_server


def attempt(*more):
    return run("launch", "gke", "digits", "--out", OUT, "--context", CONTEXT, "--yes", *more)


def launch(*more):
    done = attempt(*more)
    assert done.code == 0, done.stderr
    return done


def job_of(jobset):
    (job,) = jobset["spec"]["replicatedJobs"]
    return job["template"]["spec"]


def command_of(jobset):
    """As the kubelet expands it, for the host of index 1."""
    (container,) = job_of(jobset)["template"]["spec"]["containers"]
    expanded = {"$$": "$", "$(JOB_COMPLETION_INDEX)": "1"}
    pattern = "|".join(map(re.escape, expanded))
    return [re.sub(pattern, lambda x: expanded[x[0]], word) for word in container["command"]]


@pytest.mark.parametrize(
    ("options", "hosts", "limits", "labels"),
    [
        (SLICE, 4, {"google.com/tpu": 4}, {"tpu-accelerator": "tpu-v6e-slice"}),
        (("--accelerator", "v5e", "--topology", "2x4"), 1, {"google.com/tpu": 8}, {}),
        (
            ("--accelerator", "tpu7x", "--topology", "2x2x2", "--spot"),
            2,
            {"google.com/tpu": 4},
            {"tpu-accelerator": "tpu7x", "tpu-topology": "2x2x2", "spot": "true"},
        ),
        (
            ("--accelerator", "nvidia-l4:2", "--nodes", 2, "--node-selector", f"{GKE}/gke-a=1"),
            2,
            {"nvidia.com/gpu": 2},
            {"accelerator": "nvidia-l4", "a": "1"},
        ),
    ],
)
def test_the_server_takes_the_jobset_and_its_job(cluster, options, hosts, limits, labels):
    launch(*options)
    (jobset,) = cluster.items("jobsets")
    job, pod = job_of(jobset), job_of(jobset)["template"]["spec"]
    # The schema checks only the shape of the Job that JobSet's controller would create.
    whole = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": job}
    cluster.create(whole, "--dry-run=server")
    assert (job["parallelism"], pod["containers"][0]["resources"]["limits"]) == (hosts, limits)
    assert pod["nodeSelector"].items() >= {(f"{GKE}/gke-{x}", y) for x, y in labels.items()}


def test_a_container_saves_when_told_to_stop_and_a_finished_worker_stays_so(
    cluster, cloud, make_host
):
    gpus = ("--accelerator", "nvidia-l4:1", "--nodes", 2)
    launch(*gpus)
    (jobset,) = cluster.items("jobsets")
    name, host = jobset["metadata"]["name"], make_host(cloud=cloud, JOB_COMPLETION_INDEX="1")
    waiting = "trap 'echo saved; exit 75' TERM; touch ~/waiting; while :; do sleep 0.05; done"
    host.fake_sweep(f"env | grep ^ECHO_BENCH; [[ -e ~/waiting ]] && exit; {waiting}")
    with subprocess.Popen(
        command_of(jobset), env=host.environment, start_new_session=True
    ) as first:
        try:
            until((host.home / "waiting").exists)
            first.terminate()
            assert first.wait(50) == 75
        finally:
            if first.poll() is None:
                os.killpg(first.pid, signal.SIGKILL)
    assert words(host.home / "arguments")[5:] == ["--out", OUT, "--distributed", "--shard", "0/1"]
    log = run("launch", "logs", OUT).stdout
    assert {"saved", "ECHO_BENCH_PROCESSES=2", "ECHO_BENCH_PROCESS_ID=1"} <= set(log.split())
    assert f"ECHO_BENCH_COORDINATOR={name}-hosts-0-0.{name}:8476" in log

    assert host.shell(*command_of(jobset)[1:]) == 0
    cluster.set_status("jobset", name, terminalState="Completed")
    assert "nothing to start" in launch(*gpus).stderr
    launch(*gpus, "--trials", 99)
    assert states(OUT) == ["PENDING"]


def test_status_says_why_a_worker_waits_and_only_failed_ones_are_replaced(cluster):
    launch(*SLICE, "--workers", 3)
    jobsets = cluster.items("jobsets")
    names = [jobset["metadata"]["name"] for jobset in jobsets]
    for name, jobset in zip(names[:2], jobsets, strict=False):
        pod = {"apiVersion": "v1", "kind": "Pod", **job_of(jobset)["template"]}
        cluster.create(pod | {"metadata": pod["metadata"] | {"name": name}})
    no_node = {"type": "PodScheduled", "status": "False", "message": "0/3 nodes are available"}
    cluster.set_status("pod", names[0], phase="Running")
    cluster.set_status("jobset", names[0], restarts=2)
    cluster.set_status("pod", names[1], conditions=[no_node])
    cluster.set_status("jobset", names[2], terminalState="Failed")
    workers = run("launch", "status", OUT, "--json").json["workers"]
    assert [(x["state"], x["detail"]) for x in workers] == [
        ("RUNNING", "restarts: 2."),
        ("PENDING", "0/3 nodes are available"),
        ("FAILED", ""),
    ]

    launch(*SLICE, "--workers", 3)
    again = zip(jobsets, cluster.items("jobsets"), strict=True)
    assert [x["metadata"]["uid"] == y["metadata"]["uid"] for x, y in again] == [True, True, False]
    assert "still at work" in attempt(*SLICE).stderr

    launch(*SLICE, "--out", "gs://bucket/other")
    assert run("launch", "cancel", OUT).code == 0
    assert (states(OUT), states("gs://bucket/other")) == (["NONE"] * 3, ["PENDING"])


def test_a_machine_that_lacks_the_cluster_does_not_say_that_nothing_runs(cluster, monkeypatch):
    launch(*SLICE)
    monkeypatch.setenv("KUBECONFIG", "empty")
    for command in ("status", "cancel"):
        done = run("launch", command, OUT)
        assert (done.code, CONTEXT in done.stderr) == (1, True)


def test_a_cluster_without_the_account_or_without_jobsets_is_refused(cluster, cloud, tmp_path):
    assert '"trainer" not found' in attempt(*SLICE, "--service-account", "trainer").stderr
    cluster.kubectl("delete", "crd", "--all")
    shutil.rmtree(tmp_path / "home/.kube/cache")
    assert "has no JobSet controller" in attempt(*SLICE).stderr
    assert not cloud.objects
