"""What engines share whose workers are pods. Scripts, code and logs pass through the bucket."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from echo_bench.cluster.accelerators import Gpus
from echo_bench.cluster.commands import script
from echo_bench.cluster.engine import Engine, Launch, Option, Worker
from echo_bench.cluster.job import Job
from echo_bench.errors import InputError
from echo_bench.storage import files

HOST_SCRIPT = "~/.echo-bench/host.sh"
COORDINATOR_PORT = 8476
# gcloud reads these in an object's name as wildcards and versions, and has no way to escape them.
_SPECIAL = re.compile(r"[*?\[\]#\r\n]")

Spot = Annotated[bool, Option("Use capacity that is cheaper and can be preempted.")]
Runtime = Annotated[str | None, Option("The TPU runtime. By default, the type's own.", "VERSION")]


@dataclass(frozen=True, kw_only=True)
class PodEngine(Engine):
    """An engine whose hosts share no files with this machine, and so are sent a bundle."""

    accelerator: str | None
    include: Annotated[
        list[str] | None, Option("Also send this file or folder to hosts.", "PATH")
    ] = None
    packages: Annotated[
        list[str] | None, Option("Also install this on hosts.", "PACKAGE", flag="--with")
    ] = None
    check_first: Annotated[bool, Option("Run `echo-bench check` first.", flag="--check")] = False

    def pack(self, job: Job) -> Job:
        from echo_bench.cluster.bundle import pack

        extra = "cuda" if Gpus.parse(self.accelerator or "") else "tpu"
        return pack(job, self.include or (), self.packages or (), extra)


@dataclass(frozen=True, kw_only=True)
class Pods(Launch):
    """A launch whose workers are pods, each running scripts/host.sh on all its hosts."""

    check_first: bool = False

    def files(self, job: Job) -> dict[str, str | bytes]:
        if not self.out.startswith("gs://"):
            raise InputError(
                f"--out {self.out} is not a folder in Cloud Storage, and a pod's disks are lost "
                "with the pod. Give gs://BUCKET/FOLDER."
            )
        if special := _SPECIAL.search(self.out):
            raise InputError(
                f"--out {self.out} holds {special[0]!r}, which gcloud cannot take in a name. "
                "Choose another name."
            )
        bundle = f"bundle-{self.tag}.tar.gz"
        return {bundle: job.bundle} | {
            f"worker-{index}.sh": script(
                "host.sh",
                name=f"{self.name}-{index}",
                bundle=f"{self.out}/launch/{bundle}",
                logs=self._log_folder(index),
                python="{}.{}".format(*sys.version_info),
                folder=job.folder,
                arguments=[*job.arguments(), "--distributed", "--shard", f"{index}/{self.workers}"],
                check="yes" if self.check_first else "",
                deletion=self.deletion(index),
            )
            for index in range(self.workers)
        }

    def deletion(self, worker: int) -> Sequence[str]:
        """The command with which a pod releases itself, if it is ours to release."""
        return ()

    def fetch_script(self, worker: int) -> str:
        """The shell command that puts a worker's script at HOST_SCRIPT."""
        source = shlex.quote(f"{self.out}/launch/worker-{worker}.sh")
        return (
            "mkdir -p ~/.echo-bench && "
            f"PATH=$PATH:/snap/bin gcloud storage cp --quiet {source} {HOST_SCRIPT}"
        )

    def logs(self, worker: int) -> Iterator[tuple[str, str]]:
        return self._read_logs(worker, first=0)

    def logged(self, worker: Worker) -> Worker:
        """The worker as its latest log shows it, which any machine can read."""
        log = "".join(text for _, text in self._read_logs(worker.index, first=-1))
        done = bool(re.search(r"^\S+ Ended with exit code 0\.$", log, re.MULTILINE))
        return replace(worker, done=done, detail=log.strip().rpartition("\n")[2])

    def _read_logs(self, worker: int, first: int) -> Iterator[tuple[str, str]]:
        folder = self._log_folder(worker)
        for name in files.names_in(files.as_path(folder))[first:]:
            path = f"{folder}/{name}"
            yield path, files.as_path(path).read_bytes().decode(errors="replace")

    def _log_folder(self, worker: int) -> str:
        return f"{self.out}/launch/logs/{self.tag}/worker-{worker}-of-{self.workers}"


def check_zone(zone: str) -> None:
    if not re.fullmatch(r"[a-z]+-[a-z]+\d+-[a-z0-9]+", zone):
        raise InputError(f"--zone {zone} is not a zone. Write one such as us-east5-b.")
