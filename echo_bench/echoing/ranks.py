"""This process's place in a distributed job, as the frameworks that are in use know it."""

import os
import re
import sys
from typing import Any

# What torchrun, Open MPI, MPICH and Slurm call the ranks on one machine. Lightning sets only the
# ranks of all machines, which is on the safe side.
_RANKS = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_STEP_TASKS_PER_NODE",
    "WORLD_SIZE",
)


def rank() -> tuple[int, int]:
    """Its rank, and the number of ranks."""
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    return 0, 1


def local_ranks() -> int:
    """The processes on this machine that may each have an echo stage, with a loader's workers."""
    stated = (re.findall(r"(?<![x\d])\d+", os.environ.get(name, "")) for name in _RANKS)
    ranks = max(map(int, next(filter(None, stated), ["1"])))
    return max(ranks, 1) * (worker.num_workers if (worker := loader_worker()) else 1)


def loader_worker() -> Any:
    """PyTorch's record of this process, if it is a DataLoader's worker."""
    loading = sys.modules.get("torch.utils.data")
    return loading and loading.get_worker_info()
