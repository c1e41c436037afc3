"""What runs on the hosts of a pod, whoever made the pod. Everything travels through the bucket."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from echo_bench.cluster.commands import Command, script
from echo_bench.cluster.job import Job
from echo_bench.cluster.launch import Launch
from echo_bench.errors import InputError
from echo_bench.storage import files

HOST_SCRIPT = "~/.echo-bench/host.sh"
# gcloud reads these in an object's name as wildcards and versions, and has no way to escape them.
_SPECIAL = re.compile(r"[*?\[\]#\r\n]")


@dataclass(frozen=True, kw_only=True)
class OnHosts(Launch):
    """A launch whose workers are pods, each running scripts/host.sh on all its hosts."""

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
        return map(self._read_log, self._log_names(worker))

    def latest_log(self, worker: int) -> str:
        names = self._log_names(worker)
        return self._read_log(names[-1])[1] if names else ""

    def _log_folder(self, worker: int) -> str:
        return f"{self.out}/launch/logs/{self.tag}/worker-{worker}-of-{self.workers}"

    def _log_names(self, worker: int) -> list[str]:
        folder = self._log_folder(worker)
        return [f"{folder}/{name}" for name in files.names_in(files.as_path(folder))]

    def _read_log(self, name: str) -> tuple[str, str]:
        return name, files.as_path(name).read_bytes().decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class InZone(OnHosts):
    """Pods that gcloud manages."""

    project: str
    zone: str

    def files(self, job: Job) -> dict[str, str | bytes]:
        check_zone(self.zone)
        if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", self.project):
            raise InputError(
                f"--project {self.project} is not a project's ID. `gcloud projects list` has them."
            )
        return super().files(job)

    def gcloud(self, *words: str) -> Command:
        place = [f"--project={self.project}", f"--zone={self.zone}", "--quiet"]
        return Command(["gcloud", "compute", "tpus", *words, *place])


def check_zone(zone: str) -> None:
    if not re.fullmatch(r"[a-z]+-[a-z]+\d+-[a-z0-9]+", zone):
        raise InputError(f"--zone {zone} is not a zone. Write one such as us-east5-b.")


def last_line(log: str) -> str:
    return log.strip().rpartition("\n")[2]
