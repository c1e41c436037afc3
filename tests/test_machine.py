import os

import pytest

from echo_bench import machine


def control_groups(root, listing, files):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": listing}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.fixture(autouse=True)
def _on_a_large_node(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 5000}),
        ("0::/", {"memory.max": 5000}),
        (
            "4:memory:/job/step\n3:cpu,cpuacct:/other",
            {"memory/job/memory.limit_in_bytes": 5000, "memory/other/memory.limit_in_bytes": 9},
        ),
    ],
)
def test_a_jobs_limit_counts_as_the_ram(tmp_path, listing, files):
    assert machine.host_memory(control_groups(tmp_path, listing, files)) == 5000


@pytest.mark.parametrize(
    ("listing", "files", "cores"),
    [
        ("0::/job", {"job/cpu.max": "max 100000"}, 64),
        ("0::/job/step", {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000}, 64),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": 500, "cpu/a/cpu.cfs_period_us": 1000}, 1),
    ],
)
def test_cores_are_those_of_the_job(tmp_path, listing, files, cores):
    assert machine.cores(control_groups(tmp_path, listing, files)) == cores


def test_slurms_allotment_holds_where_it_binds_no_cores(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "6")
    assert machine.cores(tmp_path) == 6
