"""What a policy is: it says which remembered reads make the next batch, in integers alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from echo_bench.echoing.pace import Pace
from echo_bench.echoing.plan import Plan, Seed


@dataclass
class Stage:
    """What a policy knows of the echo stage. `fresh` and `losses` change from batch to batch.

    Attributes:
        batch_size: The rows of a batch.
        memory: The rows that can hold a read. They are numbered from 0, and start empty.
        seed: For `numpy.random.default_rng`. It is the only randomness that a plan may use.
        fresh: The reads that arrive before the batch that is being asked for.
        losses: If the policy has `needs_losses`: the last loss of the read in each row, which is
            NaN until that read has been trained on.
        at_once: A hint: the examples that are worth planning in one go.
    """

    batch_size: int
    memory: int
    seed: Seed
    pace: Pace
    at_once: int = 0
    fresh: int = 0
    losses: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    @property
    def factor(self) -> float | None:
        """The echo factor, or None under `auto`."""
        return None if self.pace.follows_timing else float(self.pace.factor)


@runtime_checkable
class Policy(Protocol):
    """Chooses the examples of each batch. It sees the numbers of rows, and never an example.

    A policy whose attribute `needs_losses` is true is also told `stage.losses`.
    """

    def plan(self, stage: Stage) -> Iterator[Any]:
        """Gives `(fill, rows)` for one batch after another, without end.

        The `stage.fresh` new reads are written to the rows `fill`, and replace what was there.
        The batch is then gathered from `rows`.
        """


class Buffered(ABC):
    """A policy that reads ahead of the pace, to fill a buffer of `stage.memory` examples.

    Its plan therefore counts its own reads, and owes copies when the source ends.
    """

    name: str
    needs_fixed_factor = False

    @abstractmethod
    def plan(self, stage: Stage) -> Plan: ...

    def least_buffer(self, pace: Pace, batch_size: int) -> int:
        return 1


@dataclass(frozen=True)
class PolicyFile:
    """A policy of the user's own. A stored study knows its `name`, and has not `loaded` it."""

    name: str
    loaded: Policy | None = None

    @property
    def needs_losses(self) -> bool:
        return needs_losses(self.loaded)

    def plan(self, stage: Stage) -> Iterator[Any]:
        assert self.loaded
        return self.loaded.plan(stage)


def name_of(policy: Policy) -> str:
    return getattr(policy, "name", type(policy).__name__)


def needs_losses(policy: Policy | None) -> bool:
    return bool(getattr(policy, "needs_losses", False))
