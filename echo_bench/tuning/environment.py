"""The versions and hardware that results came from."""

import hashlib
import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from echo_bench.machine import cores, host_memory
from echo_bench.training import devices

_PACKAGES = ("echo-bench", "jax", "jaxlib", "libtpu", "flax", "optax", "numpy", "scipy", "grain")
_TRACED = ("config", "data", "models", "training", "tuning")


def environment() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "packages": {name: version for name in _PACKAGES if (version := installed_version(name))},
        "hardware": {
            "devices": devices.describe(),
            "system": f"{platform.system()} {platform.machine()}",
            "processor": _processor(),
            "cores": cores(),
            "memory_bytes": host_memory(),
        },
    }


@cache
def tracer() -> str:
    """All that a trace depends on beside the workload. Our own code changes between releases."""
    package = Path(__file__).parents[1]
    files = sorted(x for part in _TRACED for x in (package / part).rglob("*.py"))
    code = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
    versions = [f"{name} {installed_version(name)}" for name in ("jax", "flax", "optax")]
    own = f"echo-bench {installed_version('echo-bench')} ({code})"
    return ", ".join([own, *versions, jax.devices()[0].device_kind])


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _processor() -> str:
    if (listing := Path("/proc/cpuinfo")).is_file():
        for line in listing.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()
