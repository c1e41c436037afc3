"""The checked arguments of `echo`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from echo_bench.echoing.arm import Arm
from echo_bench.echoing.policy import name_of, needs_losses
from echo_bench.errors import InputError


@dataclass(frozen=True)
class Options:
    """`collated` takes a DataLoader's batches as they are, as the first release did."""

    arm: Arm
    buffer_size: int = 1
    batch_size: int | None = None
    seed: int = 0
    pace: tuple[str, ...] = ()
    transform: Callable[[Any], Any] | None = None
    prefetch: int = 0
    steps: int | None = None
    memory: int | str | None = None
    spill: Path | None = None
    augment: Callable[[Any], Any] | None = None
    layout: str | None = None
    save_buffer: bool | None = None
    collated: bool = False

    def __post_init__(self) -> None:
        arm, name = self.arm, name_of(self.arm.policy)
        if arm.has_buffer and (self.memory is not None or self.spill is not None):
            raise InputError(
                f'The {name} policy has a buffer_size, and no memory or spill. Add policy="fair".'
            )
        if self.spill is not None and self.whole_batches:
            raise InputError('Whole batches cannot go to disk. Leave out spill, or level="batch".')
        if needs_losses(arm.policy) and self.prefetch:
            raise InputError(
                f"{name} needs each step's losses before the next batch. Drop prefetch."
            )
        if self.augment and self.whole_batches:
            raise InputError('augment takes single examples. Use transform with level="batch".')

    @property
    def whole_batches(self) -> bool:
        return self.arm.where.whole_batches

    @property
    def auto(self) -> bool:
        return self.arm.pace.follows_timing

    def __str__(self) -> str:
        """What tells one stream's states from another's. Saved states hold this very text."""
        arm = self.arm
        level, name = "batch" if self.whole_batches else "example", name_of(arm.policy)
        policy = {"shuffle": "spaced=False", "spaced": "spaced=True"}.get(name, f"policy={name}")
        size = f"buffer_size={self.buffer_size}" if arm.has_buffer else f"memory={self.memory}"
        return (
            f"{level}:{arm.pace}, {size}, "
            f"batch_size={self.batch_size}, {policy}, seed={self.seed}, steps={self.steps}"
            + (f", max_factor={arm.pace.factor}" if self.auto else "")
        )
