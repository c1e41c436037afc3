"""Brings each step's losses back to a policy that needs them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from echo_bench.echoing.paced import PacedPlan
from echo_bench.training import hosts


@dataclass
class Feedback:
    """The plans of this host's shards, and the states that all shards' plans are to start from."""

    saved: list[dict[str, Any]] | None = None
    plans: list[PacedPlan] = field(default_factory=list)

    def record(self, losses: np.ndarray) -> None:
        """`losses` are those of the whole batch."""
        own = losses[hosts.share(len(losses))]
        for plan, part in zip(self.plans, np.split(own, len(self.plans)), strict=True):
            plan.policy.record_losses(part)

    def states(self) -> list[dict[str, Any]] | None:
        """Each data shard's, if there are any. All hosts must ask."""
        if not self.plans:
            return None
        return [x for own in hosts.gather([plan.get_state() for plan in self.plans]) for x in own]
