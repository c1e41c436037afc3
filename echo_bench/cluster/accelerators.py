"""What `--accelerator` can name: a type of TPU pod, a TPU slice on GKE, or GPUs."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from echo_bench.errors import InputError, unknown

# Each generation's runtime, and how many of the number in a type's name make one JAX device.
_GENERATIONS = {
    "v2": ("tpu-ubuntu2204-base", 1),
    "v3": ("tpu-ubuntu2204-base", 1),
    "v4": ("tpu-ubuntu2204-base", 2),
    "v5litepod": ("v2-alpha-tpuv5-lite", 1),
    "v5p": ("v2-alpha-tpuv5", 2),
    "v6e": ("v2-alpha-tpuv6e", 1),
}


class _OnGke(NamedTuple):
    label: str
    topology: str
    largest_single_host: int = 4
    devices_a_chip: int = 1


_ON_GKE = {
    "v4": _OnGke("tpu-v4-podslice", "2x2x2"),
    "v5e": _OnGke("tpu-v5-lite-podslice", "4x4", largest_single_host=8),
    "v5p": _OnGke("tpu-v5p-slice", "2x2x2"),
    "v6e": _OnGke("tpu-v6e-slice", "4x4", largest_single_host=8),
    "tpu7x": _OnGke("tpu7x", "2x2x2", devices_a_chip=2),
}
_CHIPS_A_HOST = 4


@dataclass(frozen=True)
class TpuType:
    """A type of pod slice, named as gcloud names it."""

    name: str
    runtime: str
    devices: int

    @classmethod
    def parse(cls, accelerator: str, runtime: str | None) -> "TpuType":
        name = accelerator.strip().lower().removeprefix("tpu-").replace("v5e-", "v5litepod-")
        match = re.fullmatch(r"(\w+)-([1-9]\d{0,4})", name)
        if not match or match[1] not in _GENERATIONS:
            raise InputError(
                f"--accelerator {accelerator} is not a TPU type that can be requested. Write a "
                f"generation ({', '.join(_GENERATIONS)}) and a size, such as v6e-16. For TPU7x use "
                "`launch gke`. It and `launch sky` take GPUs, as NAME:COUNT."
            )
        default_runtime, cores = _GENERATIONS[match[1]]
        return cls(name, runtime or default_runtime, max(int(match[2]) // cores, 1))


@dataclass(frozen=True)
class TpuSlice:
    """A slice as GKE offers it. `label` is the one that its nodes have."""

    label: str
    topology: str
    hosts: int
    chips_a_host: int
    devices: int

    @classmethod
    def parse(cls, generation: str, topology: str | None, hosts: int | None) -> "TpuSlice":
        if not (known := _ON_GKE.get(generation.lower())):
            error = unknown("TPU", generation, _ON_GKE)
            raise InputError(f"{error} The size goes in --topology. Write GPUs as nvidia-l4:2.")
        form = "x".join([r"([1-9]\d?)"] * len(known.topology.split("x")))
        if not (sides := re.fullmatch(form, topology or "")):
            raise InputError(
                f"--accelerator {generation} needs a --topology such as {known.topology}"
                + (f", not {topology}." if topology else ".")
            )
        chips = math.prod(map(int, sides.groups()))
        possible = [1] if chips <= known.largest_single_host and chips in (1, 4, 8) else []
        possible += [] if chips % _CHIPS_A_HOST else [chips // _CHIPS_A_HOST]
        if not possible:
            raise InputError(f"No slice has the topology {topology}. Try {known.topology}.")
        if (hosts := hosts or possible[0]) not in possible:
            raise InputError(f"A {topology} slice cannot have {hosts} nodes. Leave --nodes out.")
        return cls(known.label, sides[0], hosts, chips // hosts, chips * known.devices_a_chip)


@dataclass(frozen=True)
class Gpus:
    """The GPUs of one host, under the engine's own name for them."""

    name: str
    count: int

    @classmethod
    def parse(cls, accelerator: str) -> "Gpus | None":
        """Only GPUs are written with a colon."""
        if ":" not in accelerator:
            return None
        if not (match := re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9-]{0,62}):([1-9]\d?)", accelerator)):
            raise InputError(
                f"--accelerator {accelerator} is not a GPU's name, a colon and the number on each "
                "node. Write one such as H100:8 for SkyPilot, or nvidia-l4:2 for GKE."
            )
        return cls(match[1], int(match[2]))
