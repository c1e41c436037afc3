"""Existing pods: the real gcloud, whose `ssh` is a stand-in that runs commands on two hosts."""

import shlex

import pytest

from tests.cluster.helping import HOSTILE, PLACE, program, states, until, words
from tests.running import run

pytestmark = pytest.mark.cluster

OUT = f"gs://bucket/{HOSTILE}"
SWEEP = "trap 'exit 75' TERM; touch ~/waiting; until [[ -e ~/go ]]; do sleep 0.05; done"


@pytest.fixture
def hosts(cloud, make_host, tmp_path):
    """A pod called `mine`. Its first connection that starts the sweep breaks after the command."""
    hosts = {f"127.0.0.{number}": make_host(f"host{number}", cloud) for number in (11, 12)}
    for address, host in hosts.items():
        host.fake_sweep(SWEEP)
        clean = shlex.join(f"{name}={value}" for name, value in host.environment.items())
        program(tmp_path / "bin", address, f'cd {host.home} && exec env -i {clean} bash -c "$1"')
    ssh = f"""
        until [[ $1 == *@127.0.0.* ]]; do shift || exit 255; done
        address=${{1#*@}}; shift; [[ $1 == -- ]] && shift
        "$address" "$*" || exit
        [[ $* == *start ]] && mkdir {tmp_path}/broken 2>/dev/null && exit 255
        exit 0
    """
    program(tmp_path / "bin", "ssh", ssh)
    cloud.add_node("mine", hosts)
    return list(hosts.values())


def launch(*more, out=OUT):
    return run("launch", "tpu", "digits", "--out", out, *PLACE, "--existing", "mine", *more)


def test_every_host_runs_the_sweep_once_and_can_be_stopped_and_started_again(
    cloud, hosts, tmp_path
):
    done = launch("--internal-ip")
    assert done.code == 0, done.stderr
    assert (tmp_path / "broken").exists()
    for host in hosts:
        until((host.home / "waiting").exists)
        assert words(host.home / "arguments")[5:] == [
            "--out",
            OUT,
            "--distributed",
            "--shard",
            "0/1",
        ]
    assert "nothing to start" in launch("--internal-ip").stderr
    other = launch(out="gs://bucket/other")
    assert (other.code, "is running echo-a-b" in other.stderr) == (2, True)

    assert run("launch", "cancel", OUT).code == 0
    assert [(host.is_idle(), host.runs) for host in hosts] == [(True, 1)] * 2
    assert run("launch", "logs", OUT).stdout.count("Stopped.") == 2

    for host in hosts:
        (host.home / "go").touch()
    assert launch("--internal-ip").code == 0
    until(lambda: all(host.is_idle() for host in hosts))
    assert [host.runs for host in hosts] == [2, 2]
    assert (states(OUT), list(cloud.nodes), cloud.changes) == (["IDLE"], ["mine"], [])


def test_a_pod_that_is_missing_or_preempted_is_refused(cloud):
    assert "mine in us-east5-b is MISSING" in launch().stderr
    cloud.add_node("mine", ["127.0.0.11"], "PREEMPTED")
    assert "is PREEMPTED" in launch().stderr
    assert not cloud.objects
