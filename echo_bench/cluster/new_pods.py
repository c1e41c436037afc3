"""What engines share that create their pods: the pods' type, and the inputs that they can reach."""

import os
import re
import tempfile
from dataclasses import dataclass

from echo_bench import catalog
from echo_bench.cluster.job import Job
from echo_bench.cluster.pods import Pods
from echo_bench.errors import InputError
from echo_bench.storage.files import is_url

BILLING = "A pod is billed from when it is granted."
# Each generation's runtime, and how many of the number in a type's name make one JAX device.
_GENERATIONS = {
    "v2": ("tpu-ubuntu2204-base", 1),
    "v3": ("tpu-ubuntu2204-base", 1),
    "v4": ("tpu-ubuntu2204-base", 2),
    "v5litepod": ("v2-alpha-tpuv5-lite", 1),
    "v5p": ("v2-alpha-tpuv5", 2),
    "v6e": ("v2-alpha-tpuv6e", 1),
}
_COPY = (
    "Copy the data to a bucket with `gcloud storage rsync --recursive`, and give its gs:// path."
)


@dataclass(frozen=True)
class TpuType:
    """A type of pod slice, named as gcloud names it."""

    name: str
    runtime: str
    devices: int


@dataclass(frozen=True, kw_only=True)
class NewPods(Pods):
    """Pods that are created for the launch. They cost money, and start with empty disks."""

    billed = True

    accelerator: str
    runtime: str | None
    spot: bool

    @property
    def tpu(self) -> TpuType:
        name = self.accelerator.strip().lower().removeprefix("tpu-").replace("v5e-", "v5litepod-")
        match = re.fullmatch(r"(\w+)-([1-9]\d{0,4})", name)
        if not match or match[1] not in _GENERATIONS:
            raise InputError(
                f"--accelerator {self.accelerator} is not a TPU type that can be requested. Write "
                f"a generation ({', '.join(_GENERATIONS)}) and a size, such as v6e-16."
            )
        runtime, cores = _GENERATIONS[match[1]]
        return TpuType(name, self.runtime or runtime, max(int(match[2]) // cores, 1))

    @property
    def description(self) -> str:
        return f"one {'spot' if self.spot else 'on-demand'} {self.tpu.name}"

    def size(self) -> tuple[int, int]:
        # Hosts divide the devices evenly, so their number adds no limit.
        return self.tpu.devices, 1

    def files(self, job: Job) -> dict[str, str | bytes]:
        config = job.request.config
        inputs = {"--data": config.execution.data, "--from": job.options.get("--from")}
        for flag, path in inputs.items():
            if path and not is_url(path):
                raise InputError(
                    f"{flag} {path} is not in a bucket, so pods cannot read it. {_COPY}"
                )
        for key, value in config.as_dict().items():
            absolute = str(value).startswith("/")
            if key not in job.changes and absolute and os.path.isfile(str(value)):  # noqa: PTH113
                raise InputError(
                    f"{key} is {value}, a file on this machine only. "
                    f"Name it on the command line, which sends it: --set {key}={value}"
                )
        return super().files(job)

    def check(self, job: Job) -> None:
        """Loads a built-in workload without --data, as a pod would. A user's might load a lot."""
        from unittest.mock import patch

        request = job.request
        built_in = request.path in catalog.WORKLOADS.entries().values()
        if request.config.execution.data or not built_in:
            return
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, TFDS_DATA_DIR=empty):
            try:
                request.workload.load_data(None, request.config.shared)
            except InputError as error:
                raise InputError(f"{request.name} needs --data on a new pod. {_COPY}") from error
