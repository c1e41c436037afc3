"""An arm answers three questions: where the echo stands, its policy, and its pace."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from echo_bench.echoing.pace import Fixed, Pace, as_pace
from echo_bench.echoing.plan import Policy
from echo_bench.echoing.policies import POLICIES
from echo_bench.errors import InputError, unknown

SHUFFLE = POLICIES["shuffle"]


class Where(StrEnum):
    """Where in the input pipeline the echo stands."""

    NONE = "none"
    BATCH = "batch"
    AFTER_AUGMENT = "after_augment"
    BEFORE_AUGMENT = "before_augment"

    @property
    def whole_batches(self) -> bool:
        return self is Where.BATCH

    @property
    def single_examples(self) -> bool:
        return self in (Where.AFTER_AUGMENT, Where.BEFORE_AUGMENT)

    @property
    def augments_each_use(self) -> bool:
        return self is Where.BEFORE_AUGMENT


@dataclass(frozen=True)
class Arm:
    """One way to echo. By default, none. If `cached`, what is read may stay in memory for good."""

    where: Where = Where.NONE
    pace: Pace = field(default_factory=Fixed)
    policy: Policy = SHUFFLE
    cached: bool = False

    def __post_init__(self) -> None:
        if not self.policy.can_follow(self.pace):
            raise InputError(
                f"The {self.policy.name} policy needs to know how many copies will come. "
                "Give a fixed factor."
            )

    @classmethod
    def parse(cls, text: str, max_factor: int | None = None) -> "Arm":
        """Reads `none`, `cache` or `NAME:FACTOR`.

        `example` or a policy's name means before augmentation.
        """
        name, colon, factor = (part.strip() for part in text.lower().partition(":"))
        if name not in (names := (*Where, "cache", "example", *POLICIES)):
            raise unknown("arm", text.partition(":")[0].strip(), map(str, names))
        if name in ("none", "cache"):
            if colon:
                raise InputError(
                    f"The arm {text!r} does not echo, so it has no factor. Write {name}."
                )
            return cls(cached=name == "cache")
        if not factor:
            raise InputError(f"The arm {text!r} has no echo factor. Write, for example, {name}:2.")
        where = Where(name) if name in list(Where) else Where.BEFORE_AUGMENT
        return cls(where, as_pace(factor, max_factor or 1), POLICIES.get(name, SHUFFLE))

    def __str__(self) -> str:
        if self.is_baseline:
            return "cache" if self.cached else "none"
        named = self.where.augments_each_use and self.policy is not SHUFFLE
        name = self.policy.name if named else self.where
        return f"{name}:{self.pace}"

    @property
    def is_baseline(self) -> bool:
        return self.where is Where.NONE

    def steps(self, budget: int, batch_size: int) -> int:
        """The steps that `budget` fresh examples pay for: under `auto`, at the largest factor."""
        return math.floor(self.pace.factor * budget / batch_size)

    def check_buffer(self, setting: str, buffer_size: int, batch_size: int) -> None:
        """Refuses a buffer that is too small for the policy."""
        if buffer_size < (least := self.policy.least_buffer(self.pace, batch_size)):
            raise InputError(
                f"{setting} is {buffer_size}, too small for the {self.policy.name} policy at a "
                f"factor of {self.pace}. Use at least {least}."
            )
