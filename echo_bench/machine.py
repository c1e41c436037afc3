"""What this process may use of its machine, which a container or a cluster's job can limit."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

_MOST_THREADS = 128


def cores(root: Path = Path("/")) -> int:
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    # Slurm may be set up to allot cores without binding a job to them.
    if (allotted := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdigit():
        limits.append(int(allotted))
    for group in _control_groups(root, "cpu"):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    return max(min(limits), 1)


def threads() -> int:
    """How many threads read, decode or tokenize by default."""
    return min(cores(), _MOST_THREADS)


def host_memory(root: Path = Path("/")) -> int:
    """In bytes."""
    limits = [psutil.virtual_memory().total, resource.getrlimit(resource.RLIMIT_AS)[0]]
    for group in _control_groups(root, "memory"):
        limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and all above it, in the layouts of both versions."""
    listing, groups = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in listing.read_text().splitlines() if listing.is_file() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own, top = Path(path.lstrip("/")), groups / controller if controllers else groups
            yield from (top / group for group in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Leaves out `max` and -1, which mean no limit."""
    texts = (file.read_text() for name in names if (file := group / name).is_file())
    return [int(word) for text in texts for word in text.split() if word.isdigit()]
