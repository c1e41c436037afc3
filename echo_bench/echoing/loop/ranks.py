"""This process's place in a distributed job, as the frameworks that are in use know it."""

import sys

from echo_bench.echoing.loop.options import Options
from echo_bench.errors import InputError


def rank() -> tuple[int, int]:
    """Its rank, and the number of ranks."""
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    return 0, 1


def check_equal_lengths(options: Options) -> None:
    """Refuses an epoch that would end at another step on each rank."""
    loading = sys.modules.get("torch.utils.data")
    in_worker = loading and loading.get_worker_info()
    if options.auto and not options.steps and not in_worker and (ranks := rank()[1]) > 1:
        raise InputError(
            f'Under "auto" each of the {ranks} ranks would end an epoch at another step, and the '
            "job would hang. Give `steps`, the batches of an epoch on each rank."
        )
