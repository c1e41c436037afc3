"""What engines share that create their pods: their devices, and the inputs that they can reach."""

import os
import tempfile
from dataclasses import dataclass

from echo_bench import catalog
from echo_bench.cluster.accelerators import Gpus
from echo_bench.cluster.job import Job
from echo_bench.cluster.pods import Pods
from echo_bench.errors import InputError
from echo_bench.storage.files import is_url

BILLING = "A pod is billed from when it is granted."
# The exit code of a sweep that saved a checkpoint because it was told to stop.
RUN_ME_AGAIN = 75
# When one host is preempted first, the others fail as they would on a fault of the workload's.
RESTARTS_AFTER_FAILURE = 2
_COPY = (
    "Copy the data to a bucket with `gcloud storage rsync --recursive`, and give its gs:// path."
)


@dataclass(frozen=True, kw_only=True)
class NewPods(Pods):
    """Pods that are created for the launch. They cost money, and start with empty disks."""

    billed = True

    accelerator: str
    spot: bool

    @property
    def gpus(self) -> Gpus | None:
        return Gpus.parse(self.accelerator)

    @property
    def capacity(self) -> str:
        return "spot" if self.spot else "on-demand"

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
