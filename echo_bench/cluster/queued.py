"""New TPU pods, as queued resources that start and release themselves."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from echo_bench.cluster.accelerators import Accelerator
from echo_bench.cluster.commands import Command, CommandError
from echo_bench.cluster.hosts import InZone, last_line
from echo_bench.cluster.inputs import check_data_given, check_reachable
from echo_bench.cluster.job import Job
from echo_bench.cluster.launch import Worker
from echo_bench.config.cells import Hardware
from echo_bench.errors import InputError

_LABEL = "echo-bench"
# These never recover, and hold quota until they are deleted.
_DEAD = ("SUSPENDED", "FAILED")
_LEAVING = ("SUSPENDING", "DELETING")
_FOREIGN = "NOT_OURS"
_MAY_DELETE = ("roles/tpu.admin", "roles/editor", "roles/owner")
_OURS = ("--labels", "--metadata-from-file", "--node-id", "--node-count", "--service-account")


@dataclass(frozen=True, kw_only=True)
class QueuedPods(InZone):
    """A request can wait for hours, so the sweep is its startup script and needs no ssh."""

    kind = "queued-pods"
    billed = True

    accelerator: str
    runtime: str | None
    spot: bool
    service_account: str | None
    check_account: bool
    create_flags: list[str]

    def hardware(self) -> Hardware:
        return Accelerator.parse(self.accelerator).hardware

    def files(self, job: Job) -> dict[str, str | bytes]:
        check_reachable(job)
        for option in self.create_flags:
            if not option.startswith("--") or option.partition("=")[0] in _OURS:
                raise InputError(
                    f"--create-flag {option} must be a long option of gcloud's, such as "
                    f"--create-flag=--network=NAME, and none of {', '.join(_OURS)}."
                )
        return super().files(job)

    def check(self, job: Job) -> None:
        check_data_given(job)
        if self.check_account:
            self._check_account()

    def _check_account(self) -> None:
        """A pod that may not delete itself would be billed until somebody notices."""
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
        kind = f"{'spot' if self.spot else 'on-demand'} {Accelerator.parse(self.accelerator).name}"
        lines = [f"To create in {self.project}, {self.zone}:"]
        for worker in workers:
            instead = f", in place of the {worker.state} one" if worker.state in _DEAD else ""
            lines.append(f"  {worker.name}: one {kind}{instead}")
        lines.append(
            "A pod is billed from when it is granted. It deletes itself when its work ends."
        )
        return "\n".join(lines)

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
        listed = json.loads(self.gcloud("queued-resources", "list", "--format=json").run())
        requests = {request["name"].rpartition("/")[2]: request for request in listed}
        return [self._seen(worker, requests.get(worker.name)) for worker in self.unstarted()]

    def cancel(self) -> list[Command]:
        gone = ("NONE", "RELEASED", "DELETING", _FOREIGN)
        return [self._delete(worker.name) for worker in self.status() if worker.state not in gone]

    def _seen(self, worker: Worker, request: dict[str, Any] | None) -> Worker:
        log = self.latest_log(worker.index)
        done = bool(re.search(r"^\S+ Ended with exit code 0\.$", log, re.MULTILINE))
        worker = replace(worker, done=done, detail=last_line(log))
        if request is None:
            return replace(worker, state="RELEASED" if log else "NONE")
        nodes = request.get("tpu", {}).get("nodeSpec", ())
        if [spec["node"].get("labels", {}).get(_LABEL) for spec in nodes] != [self.name]:
            return replace(worker, state=_FOREIGN)
        state = request["state"]["state"]
        failure = request["state"].get("failedData", {}).get("error", {}).get("message")
        alive = state not in (*_DEAD, *_LEAVING)
        return replace(worker, state=state, alive=alive, detail=failure or worker.detail)

    def _create(self, worker: Worker) -> Command:
        accelerator = Accelerator.parse(self.accelerator)
        return self.gcloud(
            *("queued-resources", "create", worker.name),
            f"--node-id={worker.name}",
            f"--accelerator-type={accelerator.name}",
            f"--runtime-version={self.runtime or accelerator.runtime}",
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
        try:
            command = Command(
                ["gcloud", "projects", verb, self.project, "--format=json", "--quiet"]
            )
            return json.loads(command.run())
        except CommandError as error:
            raise InputError(
                f"{error}.\nThis checks that pods may delete themselves. If you are sure that they "
                "may, add --no-account-check."
            ) from error
