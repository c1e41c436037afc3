"""Makes the workload of a request ready to train."""

from echo_bench.tuning.prepared.workload import PreparedWorkload

__all__ = ["PreparedWorkload"]
