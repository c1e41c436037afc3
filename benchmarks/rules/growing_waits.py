"""The fair policy's queues, with waits that grow in proportion to the uses."""

import numpy as np

from echo_bench.echoing.policies.fair import Fair, FairPlan
from echo_bench.echoing.policy import Stage


class Plan(FairPlan):
    @staticmethod
    def age_due(uses: np.ndarray) -> np.ndarray:
        return uses * (uses + 1.0)


class Rule(Fair):
    def plan(self, stage: Stage) -> Plan:
        return Plan(stage)


policy = Rule()
