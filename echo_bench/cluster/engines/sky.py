"""TPU pods as SkyPilot's managed jobs, which it relaunches after a preemption."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from echo_bench.cluster.commands import Command, CommandError
from echo_bench.cluster.engine import Launch, Option, Worker
from echo_bench.cluster.job import Job
from echo_bench.cluster.new_pods import BILLING, NewPods
from echo_bench.cluster.pods import HOST_SCRIPT, PodEngine, Spot, check_zone

_RUN_ME_AGAIN = 75
# When one host is preempted first, the others fail as they would on a fault of the workload's.
_RESTARTS_AFTER_FAILURE = 2
# SkyPilot's words when it has no controller yet, or has stopped an idle one.
_NO_JOBS = "No in-progress managed jobs"


@dataclass(frozen=True, kw_only=True)
class ManagedJobs(NewPods):
    """One managed job for each worker."""

    kind = "sky"

    zone: str | None

    def files(self, job: Job) -> dict[str, str | bytes]:
        if self.zone:
            check_zone(self.zone)
        tasks = {f"task-{each.index}.yaml": self._task(each) for each in self.unstarted()}
        return super().files(job) | tasks

    def describe(self, workers: Sequence[Worker]) -> str:
        return "\n".join(
            [
                f"For SkyPilot to create in {self.zone or 'any zone that has capacity'}:",
                *(f"  {worker.name}: {self.description}" for worker in workers),
                "  a small VM that controls the jobs, unless you have one. It stops when idle.",
                f"{BILLING} SkyPilot deletes it when its work ends.",
            ]
        )

    def start(self, workers: Sequence[Worker]) -> list[Command]:
        launch = ["sky", "jobs", "launch", "--yes", "--detach-run"]
        return [Command([*launch, f"task-{worker.index}.yaml"], slow=True) for worker in workers]

    def status(self) -> list[Worker]:
        jobs = self._jobs()
        return [_seen(worker, jobs.get(worker.name)) for worker in self.unstarted()]

    def logs(self, worker: int) -> Iterator[tuple[str, str]]:
        # An idle controller is stopped, and holds the logs. Refreshing starts it.
        if job := self._jobs("--refresh").get(f"{self.name}-{worker}"):
            words = ["sky", "jobs", "logs", "--no-follow", "--tail=0", str(job["job_id"])]
            # Its exit code is the job's.
            yield f"SkyPilot job {job['job_id']}", Command(words).run(check=False)

    def cancel(self) -> list[Command]:
        jobs = self._jobs()
        alive = [each.name for each in self.unstarted() if _seen(each, jobs.get(each.name)).alive]
        numbers = [str(jobs[name]["job_id"]) for name in alive]
        return [Command(["sky", "jobs", "cancel", "--yes", *numbers])] if numbers else []

    def _task(self, worker: Worker) -> str:
        import yaml

        task = {
            "name": worker.name,
            "resources": {
                "infra": f"gcp/{self.zone.rpartition('-')[0]}/{self.zone}" if self.zone else "gcp",
                "accelerators": f"tpu-{self.tpu.name}",
                "accelerator_args": {"runtime_version": self.tpu.runtime},
                "use_spot": self.spot,
                "job_recovery": {
                    "recover_on_exit_codes": [_RUN_ME_AGAIN],
                    "max_restarts_on_errors": _RESTARTS_AFTER_FAILURE,
                },
            },
            # Not file_mounts, in whose paths SkyPilot expands variables.
            "setup": f"{self.fetch_script(worker.index)} && bash {HOST_SCRIPT} install",
            "run": f"bash {HOST_SCRIPT} sweep",
        }
        return yaml.safe_dump(task, sort_keys=False, width=10**6)

    def _jobs(self, *flags: str) -> dict[str, dict[str, Any]]:
        """The newest job of each name."""
        try:
            output = Command(["sky", "jobs", "queue", "--all", "--output=json", *flags]).run()
        except CommandError as error:
            if _NO_JOBS in str(error):
                return {}
            raise
        # Lines about starting SkyPilot's server may come first.
        if not (start := re.search(r"^\[(\]|$)", output, re.MULTILINE)):
            raise CommandError(f"SkyPilot listed its jobs in an unknown form:\n{output.strip()}")
        jobs, _ = json.JSONDecoder().raw_decode(output, start.start())
        return {job["job_name"]: job for job in sorted(jobs, key=lambda job: job["job_id"])}


@dataclass(frozen=True, kw_only=True)
class Sky(PodEngine):
    """Run a sweep on spot TPU pods that SkyPilot relaunches after each preemption."""

    launches = (ManagedJobs,)

    accelerator: Annotated[str, Option("The pods' type, such as v6e-16.", "TYPE")]
    zone: Annotated[str | None, Option("By default, any that has capacity.", "NAME")] = None
    spot: Spot = True

    def launch(self, job: Job) -> Launch:
        return self.build(ManagedJobs, job)


def _seen(worker: Worker, job: dict[str, Any] | None) -> Worker:
    if job is None:
        return worker
    state = job["status"]
    detail = f"job {job['job_id']}, recoveries: {job.get('recovery_count') or 0}"
    alive = not state.startswith(("SUCCEEDED", "CANCELLED", "FAILED"))
    return replace(worker, state=state, alive=alive, detail=detail)
