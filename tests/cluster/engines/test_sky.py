"""SkyPilot's real parsers. Its server, which needs a cloud, is left out."""

import json
from pathlib import Path

import pytest

from echo_bench.api.launch import make_job
from tests.cluster.helping import HOSTILE, program, states, words
from tests.running import run

pytestmark = pytest.mark.cluster

OUT = f"gs://bucket/{HOSTILE}"


@pytest.fixture
def store(cloud, tools, tmp_path, monkeypatch):
    """The file that holds SkyPilot's jobs."""
    driver = Path(__file__).with_name("sky_without_server.py")
    program(tmp_path / "bin", "sky", f'exec "{tools}/sky/bin/python" -I "{driver}" "$@"')
    monkeypatch.setenv("SKY_JOBS", str(tmp_path / "jobs.json"))
    monkeypatch.setenv("SKYPILOT_DISABLE_USAGE_COLLECTION", "1")
    monkeypatch.setenv("SKYPILOT_DISABLE_LOCAL_API_SERVER", "1")
    monkeypatch.setenv("SKYPILOT_API_SERVER_ENDPOINT", f"http://{cloud.address}")
    return tmp_path / "jobs.json"


def launch(*more):
    done = run("launch", "sky", "digits", "--out", OUT, "--accelerator", "v6e-16", "--yes", *more)
    assert done.code == 0, done.stderr


def test_the_task_passes_skypilots_schema_and_its_commands_run_the_sweep(store, cloud, make_host):
    launch("--zone", "us-east5-b")
    task = json.loads(store.read_text())[0]["task"]
    assert (task["accelerators"], task["spot"]) == ({"tpu-v6e-16": 1}, True)
    assert (task["zone"], task["recovery"]["recover_on_exit_codes"]) == ("us-east5-b", [75])
    host = make_host(cloud=cloud)
    host.fake_sweep("exit 75")
    assert (host.shell("-c", task["setup"]), host.shell("-c", task["run"])) == (0, 75)
    assert words(host.home / "arguments")[5:] == ["--out", OUT, "--distributed", "--shard", "0/1"]


def test_launching_again_replaces_failed_jobs_and_cancel_spares_others(store):
    name = make_job("digits", OUT, {}, {}).name
    played = {f"{name}-0": "RECOVERING", f"{name}-1": "FAILED_NO_RESOURCE", "other": "RUNNING"}
    jobs = [
        {"record": {"job_id": number, "job_name": name, "status": state}}
        for number, (name, state) in enumerate(played.items(), 1)
    ]
    store.write_text(json.dumps(jobs))
    launch("--workers", 2)
    assert states(OUT) == ["RECOVERING", "PENDING"]
    assert "The log of 4" in run("launch", "logs", OUT, "--worker", 1).stdout
    assert run("launch", "cancel", OUT).code == 0
    left = [job["record"]["status"] for job in json.loads(store.read_text())]
    assert left == ["CANCELLED", "FAILED_NO_RESOURCE", "RUNNING", "CANCELLED"]
