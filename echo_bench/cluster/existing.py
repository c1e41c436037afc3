"""TPU pods that the user already has, reached over ssh. They are never deleted."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from echo_bench.cluster.commands import Command, CommandError
from echo_bench.cluster.hosts import HOST_SCRIPT, InZone, last_line
from echo_bench.cluster.job import Job
from echo_bench.cluster.launch import Worker
from echo_bench.config.cells import Hardware
from echo_bench.errors import InputError
from echo_bench.storage.files import is_url


@dataclass(frozen=True, kw_only=True)
class ExistingPods(InZone):
    """Worker I is the pod `pods[I]`."""

    kind = "existing-pods"

    pods: list[str]
    internal_ip: bool

    def unstarted(self) -> list[Worker]:
        return [Worker(index, pod, "IDLE") for index, pod in enumerate(self.pods)]

    def hardware(self) -> Hardware:
        return Hardware(1, 1, "tpu")

    def files(self, job: Job) -> dict[str, str | bytes]:
        for pod in self.pods:
            if not re.fullmatch(r"[A-Za-z0-9][\w-]*", pod, re.ASCII) or self.pods.count(pod) > 1:
                raise InputError(
                    f"--existing {pod!r} is not a pod's name, or is given twice. "
                    "`gcloud compute tpus tpu-vm list` has the names."
                )
        data = job.request.config["data"]
        if data and not data.startswith(("/", "~", "tfds:")) and not is_url(data):
            raise InputError(
                f"--data {data} is relative to a folder on this machine. "
                "Give a gs:// path, or an absolute path that every host has."
            )
        return super().files(job)

    def describe(self, workers: Sequence[Worker]) -> str:
        names = ", ".join(worker.name for worker in workers)
        return f"To run on {names} in {self.project}, {self.zone}. No pod is created or deleted."

    def start(self, workers: Sequence[Worker]) -> list[Command]:
        for worker in workers:
            if worker.state != "IDLE":
                state = f"running {worker.detail}" if worker.state == "BUSY" else worker.state
                raise InputError(
                    f"The pod {worker.name} in {self.zone} is {state}. "
                    "Give --existing a pod that is ready and free."
                )
        # Clearing the marker and starting are two commands, as gcloud may repeat either. Every
        # host has its script before any starts, so none waits for one that cannot.
        clear = "rm -f ~/.echo-bench/ended"
        return [
            *(
                self._ssh(each.name, f"{self.fetch_script(each.index)} && {clear}")
                for each in workers
            ),
            *(self._ssh(each.name, f"bash {HOST_SCRIPT} start") for each in workers),
        ]

    def status(self) -> list[Worker]:
        listed = json.loads(self.gcloud("tpu-vm", "list", "--format=json").run())
        states = {node["name"].rpartition("/")[2]: node["state"] for node in listed}
        return [self._seen(each, states.get(each.name, "MISSING")) for each in self.unstarted()]

    def cancel(self) -> list[Command]:
        return [
            self._if_installed(worker.name, f"stop {self.name}-{worker.index}")
            for worker in self.status()
            if worker.alive
        ]

    def _seen(self, worker: Worker, state: str) -> Worker:
        worker = replace(worker, detail=last_line(self.latest_log(worker.index)))
        if state != "READY":
            return replace(worker, state=state)
        try:
            answer = self._if_installed(worker.name, "owner").run()
        except CommandError as error:
            raise CommandError(f"Cannot reach every host of {worker.name}. {error}") from error
        owners = set(re.findall(r"^(echo-\S+) \d+$", answer, re.MULTILINE))
        if f"{self.name}-{worker.index}" in owners:
            return replace(worker, state="RUNNING", alive=True)
        return replace(worker, state="BUSY", detail=min(owners)) if owners else worker

    def _if_installed(self, pod: str, verb: str) -> Command:
        return self._ssh(pod, f"test ! -e {HOST_SCRIPT} || bash {HOST_SCRIPT} {verb}")

    def _ssh(self, pod: str, command: str) -> Command:
        route = ["--internal-ip"] if self.internal_ip else []
        return self.gcloud("tpu-vm", "ssh", pod, "--worker=all", *route, f"--command={command}")
