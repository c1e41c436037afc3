"""Where and how much to echo."""

import math
import numbers
from dataclasses import dataclass
from fractions import Fraction

from echo_bench.errors import InputError, unknown

PLACES = ("none", "batch", "after_augment", "before_augment")
# With these limits, positions in a stream of 1e12 uses stay within 64-bit integers.
MAX_FACTOR = 1_000_000
_MAX_DENOMINATOR = 1_000_000


def as_factor(value: object) -> Fraction:
    """An echo factor as an exact fraction, so that counts never drift: 1.1 is 11/10."""
    number = math.nan
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except (ValueError, OverflowError):
            number = math.nan
    if not 1 <= number <= MAX_FACTOR:
        raise InputError(
            f"The echo factor {value!r} is not auto, or a number from 1 to {MAX_FACTOR:,}. "
            "It counts all uses of a read: 1 is no echoing, and 2 is one repeat."
        )
    return Fraction(number).limit_denominator(_MAX_DENOMINATOR)


def reads_for(uses: int, factor: Fraction) -> int:
    """The fewest reads that give this many uses."""
    return -(-uses * factor.denominator // factor.numerator)


@dataclass(frozen=True)
class Arm:
    """A place in the input pipeline and the factor to echo by there.

    With `auto`, the factor follows the source. `factor` is then its limit, once `capped` sets one.
    """

    place: str = "none"
    factor: Fraction = Fraction(1)
    auto: bool = False

    @classmethod
    def parse(cls, text: str) -> "Arm":
        """Reads `none` or `PLACE:FACTOR`, where `example` is short for `before_augment`."""
        place, colon, factor = (part.strip() for part in text.lower().partition(":"))
        if place not in (*PLACES, "example"):
            raise unknown("arm", text.partition(":")[0].strip(), (*PLACES, "example"))
        if place == "none":
            if colon:
                raise InputError(
                    f"The arm {text!r} does not echo, so it has no factor. Write none."
                )
            return cls()
        if not factor:
            raise InputError(f"The arm {text!r} has no echo factor. Write, for example, {place}:2.")
        place = "before_augment" if place == "example" else place
        return cls(place, auto=True) if factor == "auto" else cls(place, as_factor(factor))

    def __str__(self) -> str:
        factor = "auto" if self.auto else f"{float(self.factor):.15g}"
        return "none" if self.place == "none" else f"{self.place}:{factor}"

    def capped(self, max_factor: int | None) -> "Arm":
        return Arm(self.place, Fraction(max_factor or 1), auto=True) if self.auto else self

    def steps(self, budget: int, batch_size: int) -> int:
        """The steps that `budget` fresh examples pay for."""
        return math.floor(self.factor * budget / batch_size)

    def fresh_examples(self, steps: int, batch_size: int) -> int:
        """The reads that this many batches need, without what still waits in a buffer."""
        return reads_for(steps * batch_size, self.factor)
