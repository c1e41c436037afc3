"""What every way of launching offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from echo_bench.cluster.commands import Command
from echo_bench.cluster.job import Job
from echo_bench.config.cells import Hardware


@dataclass(frozen=True)
class Worker:
    """A worker as its engine sees it.

    It is `alive` while it runs or waits to, and `done` if starting it again would only cost money.
    """

    index: int
    name: str
    state: str
    alive: bool = False
    done: bool = False
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Launch(ABC):
    """A job's workers on one engine. Its fields are stored, and find the workers again."""

    kind: ClassVar[str]
    billed: ClassVar[bool] = False

    out: str
    name: str
    tag: str
    workers: int

    def unstarted(self) -> list[Worker]:
        return [Worker(i, f"{self.name}-{i}", "NONE") for i in range(self.workers)]

    @abstractmethod
    def hardware(self) -> Hardware:
        """What one worker has, as far as that is known here."""

    @abstractmethod
    def files(self, job: Job) -> dict[str, str | bytes]:
        """The files that `start` needs, by name. Refuses a job that cannot run here."""

    def check(self, job: Job) -> None:  # noqa: B027
        """Looks for what else would fail only after the wait and the cost. A dry run skips it."""

    @abstractmethod
    def describe(self, workers: Sequence[Worker]) -> str:
        """What `start` would bring about."""

    @abstractmethod
    def start(self, workers: Sequence[Worker]) -> list[Command]:
        """The commands that start these workers, from a folder that holds `files`."""

    @abstractmethod
    def status(self) -> list[Worker]: ...

    @abstractmethod
    def logs(self, worker: int) -> Iterator[tuple[str, str]]:
        """The name and text of each of a worker's logs, oldest first."""

    @abstractmethod
    def cancel(self) -> list[Command]:
        """The commands that stop the workers, and delete what was created for them."""
