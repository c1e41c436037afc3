"""TPU pods through gcloud: new ones, which delete themselves, or ones that the user has."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from echo_bench.cluster.accelerators import TpuType
from echo_bench.cluster.commands import Command, CommandError
from echo_bench.cluster.engine import Launch, Option, Worker
from echo_bench.cluster.job import Job
from echo_bench.cluster.new_pods import BILLING, NewPods
from echo_bench.cluster.pods import HOST_SCRIPT, PodEngine, Pods, Runtime, Spot, check_zone
from echo_bench.errors import InputError
from echo_bench.storage.files import is_url

_LABEL = "echo-bench"
# These never recover, and hold quota until they are deleted.
_DEAD = ("SUSPENDED", "FAILED")
_LEAVING = ("SUSPENDING", "DELETING")
_FOREIGN = "NOT_OURS"
_MAY_DELETE = ("roles/tpu.admin", "roles/editor", "roles/owner")
_OURS = ("--labels", "--metadata-from-file", "--node-id", "--node-count", "--service-account")


@dataclass(frozen=True, kw_only=True)
class GcloudPods(Pods):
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

    def listed(self, resource: str) -> dict[str, dict[str, Any]]:
        """The zone's pods or queued resources, by name."""
        found = json.loads(self.gcloud(resource, "list", "--format=json").run())
        return {each["name"].rpartition("/")[2]: each for each in found}


@dataclass(frozen=True, kw_only=True)
class QueuedPods(NewPods, GcloudPods):
    """New pods, as queued resources. One can wait for hours, so the sweep is its startup script."""

    kind = "queued-pods"

    runtime: str | None
    service_account: str | None
    check_account: bool
    create_flags: list[str]

    @property
    def tpu(self) -> TpuType:
        return TpuType.parse(self.accelerator, self.runtime)

    def size(self) -> tuple[int, int]:
        # Hosts divide the devices evenly, so their number adds no limit.
        return self.tpu.devices, 1

    def files(self, job: Job) -> dict[str, str | bytes]:
        for option in self.create_flags:
            if not option.startswith("--") or option.partition("=")[0] in _OURS:
                raise InputError(
                    f"--create-flag {option} must be a long option of gcloud's, such as "
                    f"--create-flag=--network=NAME, and none of {', '.join(_OURS)}."
                )
        return super().files(job)

    def check(self, job: Job) -> None:
        super().check(job)
        if not self.check_account:
            return
        # A pod that may not delete itself would be billed until somebody notices.
        account = self.service_account
        if not account:
            number = self._project("describe")["projectNumber"]
            account = f"{number}-compute@developer.gserviceaccount.com"
        member = f"serviceAccount:{account}"
        bindings = self._project("get-iam-policy").get("bindings", ())
        if not any(x["role"] in _MAY_DELETE and member in x["members"] for x in bindings):
            raise InputError(
                f"The pods would run as {account}, which may not delete them when the sweep ends. "
                f"Run `gcloud projects add-iam-policy-binding {self.project} --member={member} "
                f"--role={_MAY_DELETE[0]}`. If it has that right by a group or another role, "
                "add --no-account-check."
            )

    def describe(self, workers: Sequence[Worker]) -> str:
        lines = [f"To create in {self.project}, {self.zone}:"]
        for worker in workers:
            instead = f", in place of the {worker.state} one" if worker.state in _DEAD else ""
            lines.append(f"  {worker.name}: one {self.capacity} {self.tpu.name}{instead}")
        return "\n".join([*lines, f"{BILLING} It deletes itself when its work ends."])

    def start(self, workers: Sequence[Worker]) -> list[Command]:
        commands = []
        for worker in workers:
            if worker.state == _FOREIGN:
                raise InputError(
                    f"The queued resource {worker.name} exists, but echo-bench did not create it. "
                    "Delete it yourself, or choose another --out or --zone."
                )
            if worker.state in _LEAVING:
                raise CommandError(f"{worker.name} is {worker.state}, which takes a few minutes")
            if worker.state in _DEAD:
                commands.append(self._delete(worker.name))
            commands.append(self._create(worker))
        return commands

    def deletion(self, worker: int) -> Sequence[str]:
        return [*self._delete(f"{self.name}-{worker}").words, "--async"]

    def status(self) -> list[Worker]:
        requests = self.listed("queued-resources")
        return [self._seen(worker, requests.get(worker.name)) for worker in self.unstarted()]

    def cancel(self) -> list[Command]:
        gone = ("NONE", "RELEASED", "DELETING", _FOREIGN)
        return [self._delete(worker.name) for worker in self.status() if worker.state not in gone]

    def _seen(self, worker: Worker, request: dict[str, Any] | None) -> Worker:
        worker = self.logged(worker)
        if request is None:
            return replace(worker, state="RELEASED" if worker.detail else "NONE")
        nodes = request.get("tpu", {}).get("nodeSpec", ())
        if [spec["node"].get("labels", {}).get(_LABEL) for spec in nodes] != [self.name]:
            return replace(worker, state=_FOREIGN)
        state = request["state"]["state"]
        failure = request["state"].get("failedData", {}).get("error", {}).get("message")
        alive = state not in (*_DEAD, *_LEAVING)
        return replace(worker, state=state, alive=alive, detail=failure or worker.detail)

    def _create(self, worker: Worker) -> Command:
        return self.gcloud(
            *("queued-resources", "create", worker.name),
            f"--node-id={worker.name}",
            f"--accelerator-type={self.tpu.name}",
            f"--runtime-version={self.tpu.runtime}",
            *(["--spot"] if self.spot else []),
            f"--labels={_LABEL}={self.name}",
            f"--metadata-from-file=startup-script=worker-{worker.index}.sh",
            "--scopes=https://www.googleapis.com/auth/cloud-platform",
            *([f"--service-account={self.service_account}"] if self.service_account else []),
            *self.create_flags,
        )

    def _delete(self, name: str) -> Command:
        return self.gcloud("queued-resources", "delete", name, "--force")

    def _project(self, verb: str) -> dict[str, Any]:
        command = Command(["gcloud", "projects", verb, self.project, "--format=json", "--quiet"])
        try:
            return json.loads(command.run())
        except CommandError as error:
            raise InputError(
                f"{error}.\nThis checks that pods may delete themselves. If you are sure that they "
                "may, add --no-account-check."
            ) from error


@dataclass(frozen=True, kw_only=True)
class ExistingPods(GcloudPods):
    """The user's pods, reached over ssh and never deleted. Worker I is the pod `pods[I]`."""

    kind = "existing-pods"

    pods: list[str]
    internal_ip: bool

    def unstarted(self) -> list[Worker]:
        return [Worker(index, pod, "IDLE") for index, pod in enumerate(self.pods)]

    def files(self, job: Job) -> dict[str, str | bytes]:
        for pod in self.pods:
            if not re.fullmatch(r"[A-Za-z0-9][\w-]*", pod, re.ASCII) or self.pods.count(pod) > 1:
                raise InputError(
                    f"--existing {pod!r} is not a pod's name, or is given twice. "
                    "`gcloud compute tpus tpu-vm list` has the names."
                )
        data = job.request.config.execution.data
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
        copy = [self._ssh(x.name, f"{self.fetch_script(x.index)} && {clear}") for x in workers]
        return [*copy, *(self._ssh(x.name, f"bash {HOST_SCRIPT} start") for x in workers)]

    def status(self) -> list[Worker]:
        states = {name: pod["state"] for name, pod in self.listed("tpu-vm").items()}
        return [self._seen(each, states.get(each.name, "MISSING")) for each in self.unstarted()]

    def cancel(self) -> list[Command]:
        return [
            self._if_installed(worker.name, f"stop {self.name}-{worker.index}")
            for worker in self.status()
            if worker.alive
        ]

    def _seen(self, worker: Worker, state: str) -> Worker:
        worker = replace(worker, detail=self.logged(worker).detail)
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


@dataclass(frozen=True, kw_only=True)
class Tpu(PodEngine):
    """Run a sweep on TPU pods, through gcloud. After a preemption, run this again."""

    launches = (QueuedPods, ExistingPods)

    project: Annotated[str, Option("The cloud project.", "ID", envvar="CLOUDSDK_CORE_PROJECT")]
    zone: Annotated[str, Option("Such as us-east5-b.", "NAME", envvar="CLOUDSDK_COMPUTE_ZONE")]
    accelerator: Annotated[str | None, Option("Create pods, such as v6e-16.", "TYPE")] = None
    existing: Annotated[str | None, Option("Use these pods, one worker on each.", "A,B")] = None
    runtime: Runtime = None
    spot: Spot = False
    service_account: Annotated[str | None, Option("Who new pods run as.", "EMAIL")] = None
    account_check: Annotated[bool, Option("Check that pods may delete themselves.")] = True
    create_flag: Annotated[list[str] | None, Option("For gcloud's `create`.", "OPTION")] = None
    internal_ip: Annotated[bool, Option("For ssh to --existing.", flag="--internal-ip")] = False

    def __post_init__(self) -> None:
        if (self.accelerator is None) == (self.existing is None):
            raise InputError(
                "Give either --accelerator, to create pods, or --existing, to use yours."
            )
        for_new_pods = self.spot or self.runtime or self.service_account or self.create_flag
        if self.existing and (self.workers > 1 or for_new_pods):
            raise InputError(
                "--workers, --spot, --runtime, --service-account and --create-flag describe new "
                "pods. Leave them out: each pod in --existing is one worker."
            )
        if self.internal_ip and not self.existing:
            raise InputError("--internal-ip is for --existing. Use --create-flag=--internal-ips.")

    def launch(self, job: Job) -> Launch:
        if self.existing is not None:
            pods = [pod.strip() for pod in self.existing.split(",")]
            return self.build(ExistingPods, job, workers=len(pods), pods=pods)
        flags = self.create_flag or []
        return self.build(QueuedPods, job, check_account=self.account_check, create_flags=flags)
