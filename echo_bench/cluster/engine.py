"""What an engine provides: an `Engine` for its options, and a `Launch` to control its workers.

`echo-bench --help` imports every engine, so an engine's file imports nothing slow at its top.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar

from echo_bench.cluster.commands import Command
from echo_bench.cluster.job import Job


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

    # Names the class in the stored record.
    kind: ClassVar[str]
    # Whether starting costs money, so that the command asks first.
    billed: ClassVar[bool] = False

    out: str
    name: str
    tag: str
    workers: int

    def unstarted(self) -> list[Worker]:
        return [Worker(i, f"{self.name}-{i}", "NONE") for i in range(self.workers)]

    def size(self) -> tuple[int, int]:
        """One worker's devices and hosts. A number that is not known here is 1."""
        return 1, 1

    @abstractmethod
    def files(self, job: Job) -> dict[str, str | bytes]:
        """The files that `start` needs, by name. Refuses a job that cannot run here."""

    def check(self, job: Job) -> None:  # noqa: B027
        """Looks for what else would fail only after the wait and the cost. A dry run skips it."""

    def fitted(self) -> "Launch":
        """With the defaults that only the cluster can tell, for `start`. A dry run skips it."""
        return self

    @abstractmethod
    def describe(self, workers: Sequence[Worker]) -> str:
        """What `start` would bring about."""

    @abstractmethod
    def start(self, workers: Sequence[Worker]) -> list[Command]:
        """The commands that start these workers, from a folder that holds `files`."""

    @abstractmethod
    def status(self) -> list[Worker]:
        """Every worker, as the engine sees it now."""

    @abstractmethod
    def logs(self, worker: int) -> Iterator[tuple[str, str]]:
        """The name and text of each of a worker's logs, oldest first."""

    @abstractmethod
    def cancel(self) -> list[Command]:
        """The commands that stop the workers, and delete what was created for them."""


@dataclass(frozen=True)
class Option:
    """How a field of an `Engine` appears on the command line. By default, the flag is its name."""

    help: str
    metavar: str | None = None
    flag: str | None = None
    envvar: str | None = None
    min: int | None = None
    max: int | None = None


@dataclass(frozen=True, kw_only=True)
class Engine(ABC):
    """Each field is an option, written `name: Annotated[type, Option(...)] = default`.

    A subclass's docstring is the help of its command.
    """

    launches: ClassVar[Sequence[type[Launch]]]

    workers: Annotated[int, Option("Workers that share the study.", "N", min=1, max=1000)] = 1

    def pack(self, job: Job) -> Job:
        """The job as the workers get it. Those that share this machine's files take it as it is."""
        return job

    @abstractmethod
    def launch(self, job: Job) -> Launch:
        """The launch of a packed job, as one of the classes in `launches`. It starts nothing."""

    def build(self, kind: type[Launch], job: Job, **others: Any) -> Launch:
        """A launch whose fields are `others`, or else the options of the same names."""
        known: dict[str, Any] = dict(vars(self), out=job.out, name=job.name, tag=job.tag, **others)
        return kind(**{field.name: known[field.name] for field in fields(kind)})
