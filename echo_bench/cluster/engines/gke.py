"""TPU slices or GPU nodes of a GKE cluster, as JobSets that restart after a preemption."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from echo_bench.cluster.accelerators import TpuSlice
from echo_bench.cluster.commands import Command, CommandError
from echo_bench.cluster.engine import Launch, Option, Worker
from echo_bench.cluster.job import Job
from echo_bench.cluster.new_pods import RESTARTS_AFTER_FAILURE, RUN_ME_AGAIN, NewPods
from echo_bench.cluster.pods import COORDINATOR_PORT, HOST_SCRIPT, PodEngine, Spot
from echo_bench.errors import InputError

_GKE = "cloud.google.com"
_JOBSETS = "jobsets.jobset.x-k8s.io"
_LABEL = "echo-bench"
_JOB = "hosts"
# Time to save a checkpoint after a cancel or a drain. A spot node gives less, whatever is asked.
_GRACE_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class JobSets(NewPods):
    """One JobSet for each worker, with one Kubernetes pod on each of its hosts."""

    kind = "gke"

    cluster: str
    namespace: str
    topology: str | None
    nodes: int | None
    image: str
    service_account: str
    node_selector: list[str]

    @property
    def tpu(self) -> TpuSlice:
        return TpuSlice.parse(self.accelerator, self.topology, self.nodes)

    def size(self) -> tuple[int, int]:
        if gpus := self.gpus:
            return gpus.count * (self.nodes or 1), self.nodes or 1
        return self.tpu.devices, self.tpu.hosts

    def files(self, job: Job) -> dict[str, str | bytes]:
        import yaml

        if self.gpus and self.topology:
            raise InputError("--topology is for TPUs. With GPUs, give --nodes.")
        names = {"--namespace": self.namespace, "--service-account": self.service_account}
        for flag, name in names.items():
            if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name):
                raise InputError(f"{flag} {name} is not the name of a Kubernetes object.")
        return super().files(job) | {
            f"jobset-{each.index}.yaml": yaml.safe_dump(
                self._jobset(each), sort_keys=False, width=10**6
            )
            for each in self.unstarted()
        }

    def check(self, job: Job) -> None:
        super().check(job)
        # Without its account a JobSet is accepted, and then never gets a pod.
        self._kubectl("get", "serviceaccount", self.service_account).run()

    def describe(self, workers: Sequence[Worker]) -> str:
        size = f"{self.size()[1]} x {self.accelerator}"
        size = size if self.gpus else f"one {self.accelerator} slice of {self.topology}"
        return "\n".join(
            [
                f"JobSets to create in {self.cluster}, namespace {self.namespace}:",
                *(f"  {worker.name}: {size}, {self.capacity}" for worker in workers),
                "Nodes are billed while they exist. Only an autoscaler removes idle ones.",
            ]
        )

    def start(self, workers: Sequence[Worker]) -> list[Command]:
        commands = []
        for worker in workers:
            if worker.state != "NONE":
                commands.append(self._delete(worker))
            commands.append(self._kubectl("create", f"--filename=jobset-{worker.index}.yaml"))
        return commands

    def status(self) -> list[Worker]:
        try:
            jobsets = {each["metadata"]["name"]: each for each in self._listed(_JOBSETS)}
        except CommandError as error:
            if "doesn't have a resource type" not in str(error):
                raise
            raise InputError(
                f"The cluster {self.cluster} has no JobSet controller. Install it as "
                "https://jobset.sigs.k8s.io/docs/installation says."
            ) from error
        pods = self._listed("pods") if jobsets else []
        return [
            _seen(self.logged(each), jobsets.get(each.name), _pods_of(each.name, pods))
            for each in self.unstarted()
        ]

    def logs(self, worker: int) -> Iterator[tuple[str, str]]:
        yield from super().logs(worker)
        # The bucket has only the sweep's output, and a restart deletes the pods with theirs.
        if not self.logged(self.unstarted()[worker]).done:
            for pod in _pods_of(f"{self.name}-{worker}", self._listed("pods")):
                name = pod["metadata"]["name"]
                yield f"Pod {name}", self._kubectl("logs", name).run(check=False)

    def cancel(self) -> list[Command]:
        return [self._delete(worker) for worker in self.status() if worker.state != "NONE"]

    def _jobset(self, worker: Worker) -> dict[str, Any]:
        hosts, labels = self.size()[1], {_LABEL: self.name}
        metadata: dict[str, Any] = {"name": worker.name, "labels": labels}
        if hosts > 1 and not self.gpus:
            # A slice is a node pool, and all hosts must be in the same one.
            whole_slice = {"alpha.jobset.sigs.k8s.io/exclusive-topology": f"{_GKE}/gke-nodepool"}
            metadata["annotations"] = whole_slice
        # A preemption fails the Job with a reason of its own, so that it is not counted.
        preempted: list[dict[str, Any]] = [
            {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
            {"onExitCodes": {"operator": "In", "values": [RUN_ME_AGAIN]}},
        ]
        job = {
            "completionMode": "Indexed",
            "completions": hosts,
            "parallelism": hosts,
            "backoffLimit": 0,
            "podFailurePolicy": {"rules": [{"action": "FailJob", **rule} for rule in preempted]},
            "template": {
                "metadata": {"labels": labels | {f"{_LABEL}-worker": worker.name}},
                "spec": self._pod(worker),
            },
        }
        uncounted = {
            "name": "preempted",
            "action": "RestartJobSetAndIgnoreMaxRestarts",
            "onJobFailureReasons": ["PodFailurePolicy"],
        }
        return {
            "apiVersion": "jobset.x-k8s.io/v1alpha2",
            "kind": "JobSet",
            "metadata": metadata,
            "spec": {
                "failurePolicy": {"maxRestarts": RESTARTS_AFTER_FAILURE, "rules": [uncounted]},
                "replicatedJobs": [{"name": _JOB, "replicas": 1, "template": {"spec": job}}],
            },
        }

    def _pod(self, worker: Worker) -> dict[str, Any]:
        steps = [self.fetch_script(worker.index), f"bash {HOST_SCRIPT} install"]
        if gpus := self.gpus:
            nodes, limits = {f"{_GKE}/gke-accelerator": gpus.name}, {"nvidia.com/gpu": gpus.count}
            # GKE mounts the driver here. On a TPU it tells JAX of the other hosts itself.
            steps.append(
                "export LD_LIBRARY_PATH=/usr/local/nvidia/lib64 "
                f"ECHO_BENCH_COORDINATOR={worker.name}-{_JOB}-0-0.{worker.name}:{COORDINATOR_PORT} "
                f"ECHO_BENCH_PROCESSES={self.size()[1]} ECHO_BENCH_PROCESS_ID=$JOB_COMPLETION_INDEX"
            )
        else:
            nodes = {f"{_GKE}/gke-tpu-accelerator": self.tpu.label}
            nodes[f"{_GKE}/gke-tpu-topology"] = self.tpu.topology
            limits = {"google.com/tpu": self.tpu.chips_a_host}
        script = " && ".join([*steps, f"exec bash {HOST_SCRIPT} attempt"])
        spot = {f"{_GKE}/gke-spot": "true"} if self.spot else {}
        container = {
            "name": "sweep",
            "image": self.image,
            # Kubernetes expands $(NAME) in a command, and reads $$ as one dollar sign.
            "command": ["bash", "-c", script.replace("$", "$$")],
            "resources": {"limits": limits},
            "volumeMounts": [{"name": "shared-memory", "mountPath": "/dev/shm"}],
        }
        return {
            "restartPolicy": "Never",
            "serviceAccountName": self.service_account,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "nodeSelector": nodes | spot | dict(map(_label, self.node_selector)),
            "tolerations": [{"key": key, "operator": "Exists"} for key in (*limits, *spot)],
            "containers": [container],
            # NCCL needs more than a container's 64 MB.
            "volumes": [{"name": "shared-memory", "emptyDir": {"medium": "Memory"}}],
        }

    def _listed(self, resource: str) -> list[dict[str, Any]]:
        command = self._kubectl("get", resource, f"--selector={_LABEL}={self.name}", "-o", "json")
        return json.loads(command.run())["items"]

    def _delete(self, worker: Worker) -> Command:
        return self._kubectl("delete", _JOBSETS, worker.name, "--ignore-not-found")

    def _kubectl(self, *words: str) -> Command:
        place = [f"--context={self.cluster}", f"--namespace={self.namespace}"]
        return Command(["kubectl", *words, *place])


@dataclass(frozen=True, kw_only=True)
class Gke(PodEngine):
    """Run a sweep on a GKE cluster's TPU slices or GPUs, as JobSets."""

    launches = (JobSets,)

    cluster: Annotated[str, Option("The cluster, as kubectl names it.", "NAME", flag="--context")]
    accelerator: Annotated[str, Option("A TPU such as v6e, or GPUs as nvidia-l4:2.", "TYPE")]
    topology: Annotated[str | None, Option("The TPU slice's shape, such as 4x4.", "AxB")] = None
    nodes: Annotated[int | None, Option("Nodes that train each trial together.", "N", min=1)] = None
    spot: Spot = False
    namespace: Annotated[str, Option("Where the JobSets go.", "NAME")] = "default"
    service_account: Annotated[str, Option("Kubernetes' account for the pods.", "NAME")] = "default"
    image: Annotated[str, Option("One with gcloud and pip.", "NAME")] = "google/cloud-sdk:slim"
    node_selector: Annotated[list[str] | None, Option("A label of the nodes.", "KEY=VALUE")] = None

    def launch(self, job: Job) -> Launch:
        return self.build(JobSets, job, node_selector=self.node_selector or [])


def _label(pair: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w./-]+)=([\w.-]*)", pair, re.ASCII)):
        raise InputError(f"--node-selector {pair} is not a label. Write KEY=VALUE.")
    return match[1], match[2]


def _pods_of(worker: str, pods: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [pod for pod in pods if pod["metadata"]["labels"].get(f"{_LABEL}-worker") == worker]


def _seen(worker: Worker, jobset: dict[str, Any] | None, pods: list[dict[str, Any]]) -> Worker:
    if jobset is None:
        return worker
    status = jobset.get("status", {})
    if ended := status.get("terminalState"):
        return replace(worker, state=ended.upper())
    if jobset["spec"].get("suspend"):
        return replace(worker, state="SUSPENDED", alive=True)
    states = [pod["status"] for pod in pods]
    running = {state["phase"] for state in states} == {"Running"}
    detail = next(filter(None, map(_obstacle, states)), worker.detail)
    if restarts := status.get("restarts"):
        detail = f"restarts: {restarts}. {detail}".strip()
    return replace(worker, state="RUNNING" if running else "PENDING", alive=True, detail=detail)


def _obstacle(pod_status: dict[str, Any]) -> str:
    """Why a pod has not started, such as that no node fits or that its image cannot be pulled."""
    waiting = [each["state"].get("waiting", {}) for each in pod_status.get("containerStatuses", ())]
    unplaced = [each for each in pod_status.get("conditions", ()) if each["type"] == "PodScheduled"]
    return next((each["message"] for each in (*waiting, *unplaced) if each.get("message")), "")
