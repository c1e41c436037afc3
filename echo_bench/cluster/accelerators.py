"""The TPU types that Cloud TPU's queued resources and SkyPilot both offer."""

import re
from dataclasses import dataclass

from echo_bench.config.cells import Hardware
from echo_bench.errors import InputError

# Each generation's runtime, and how many of the number in a type's name make one JAX device.
_GENERATIONS = {
    "v2": ("tpu-ubuntu2204-base", 1),
    "v3": ("tpu-ubuntu2204-base", 1),
    "v4": ("tpu-ubuntu2204-base", 2),
    "v5litepod": ("v2-alpha-tpuv5-lite", 1),
    "v5p": ("v2-alpha-tpuv5", 2),
    "v6e": ("v2-alpha-tpuv6e", 1),
}


@dataclass(frozen=True)
class Accelerator:
    """A type of pod slice, named as gcloud names it."""

    name: str
    runtime: str
    devices: int

    @classmethod
    def parse(cls, text: str) -> "Accelerator":
        name = text.strip().lower().removeprefix("tpu-").replace("v5e-", "v5litepod-")
        match = re.fullmatch(r"(\w+)-([1-9]\d{0,4})", name)
        if not match or match[1] not in _GENERATIONS:
            raise InputError(
                f"--accelerator {text} is not a TPU type that can be requested. Write a generation "
                f"({', '.join(_GENERATIONS)}) and a size, such as v6e-16."
            )
        runtime, cores = _GENERATIONS[match[1]]
        return cls(name, runtime, max(int(match[2]) // cores, 1))

    @property
    def hardware(self) -> Hardware:
        """Hosts divide the devices evenly, so their number adds no limit."""
        return Hardware(self.devices, 1, "tpu")
