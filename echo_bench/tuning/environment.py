"""The versions and hardware that results came from."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from echo_bench.echoing.memory import host_memory
from echo_bench.training import devices

_PACKAGES = ("echo-bench", "jax", "jaxlib", "libtpu", "flax", "optax", "numpy", "scipy", "grain")


def environment() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "packages": {name: version for name in _PACKAGES if (version := installed_version(name))},
        "hardware": {
            "devices": devices.describe(),
            "system": f"{platform.system()} {platform.machine()}",
            "processor": _processor(),
            "cores": os.cpu_count(),
            "memory_bytes": host_memory(),
        },
    }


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
