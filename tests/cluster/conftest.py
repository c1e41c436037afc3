import os
import sys
from pathlib import Path

import pytest

from tests.cluster.cloud import Cloud
from tests.cluster.helping import Host, program

collect_ignore = ["engines/sky_without_server.py"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    """Also checks that no hostile name was run as code."""
    (tmp_path / "laptop").mkdir()
    monkeypatch.chdir(tmp_path / "laptop")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    assert not list(tmp_path.rglob("pwned"))


@pytest.fixture(scope="session")
def tools():
    """What .ci/cluster has installed. A machine's own Slurm or gcloud is never used."""
    if "ECHO_BENCH_TEST_TOOLS" not in os.environ:
        pytest.skip("needs the private Slurm and other programs that .ci/cluster sets up")
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "A network is in reach. Run these tests through .ci/cluster."
    return Path(os.environ["ECHO_BENCH_TEST_TOOLS"])


@pytest.fixture(scope="session")
def _server(tools):
    server = Cloud()
    yield server
    server.close()


@pytest.fixture
def cloud(_server, tools, tmp_path, monkeypatch):
    """An empty cloud, which the real gcloud and the bucket's client are pointed at."""
    _server.reset()
    for name, value in _server.environment().items():
        monkeypatch.setenv(name, value)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "gcloud").symlink_to(tools / "gcloud" / "bin" / "gcloud")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "home" / "gcloud"))
    monkeypatch.setenv("CLOUDSDK_PYTHON", str(tools / "gcloud" / "bin" / "python"))
    return _server


@pytest.fixture
def make_host(tmp_path):
    """Makes a pod's host: an empty home and a clean environment."""
    hosts = []

    def make(name="host", cloud=None, **variables):
        if cloud:
            variables |= cloud.environment() | {"CLOUDSDK_PYTHON": os.environ["CLOUDSDK_PYTHON"]}
        hosts.append(Host(tmp_path / name, variables | {"HOSTNAME": name}))
        if cloud:
            (hosts[-1].bin / "gcloud").symlink_to(tmp_path / "bin" / "gcloud")
        else:
            program(hosts[-1].bin, "gcloud", Host.GCLOUD)
        return hosts[-1]

    yield make
    for host in hosts:
        host.kill()
