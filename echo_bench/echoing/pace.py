"""The pace: how many fresh reads come before the next batch."""

import math
import numbers
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

from echo_bench.echoing.copying import copied
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.errors import InputError

T = TypeVar("T")

# With these limits, positions in a stream of 1e12 uses stay within 64-bit integers.
MAX_FACTOR = 1_000_000
_MAX_DENOMINATOR = 1_000_000
# The batches that are read ahead of the echo, so that a burst of reads is not held up.
_READ_AHEAD = 8


def reads_for(uses: int, factor: Fraction) -> int:
    """The fewest reads that give this many uses."""
    return -(-uses * factor.denominator // factor.numerator)


@dataclass(frozen=True)
class Fixed:
    """Every read is used `factor` times. It is an exact fraction, so that counts never drift.

    A fraction gives some reads one use more than others. If the source repeats itself every
    `period` reads, those uses move on by one read in each pass, and by `turn` reads in the first.
    """

    factor: Fraction = Fraction(1)
    period: int = 0
    turn: int = 0
    follows_timing = False
    record = ""

    def __str__(self) -> str:
        return f"{float(self.factor):.15g}"

    def uses_before(self, reads: Any) -> Any:
        """The uses of the first `reads` reads. It takes a number or an array."""
        if not self.period:
            return reads * self.factor.numerator // self.factor.denominator
        passes, rest = divmod(reads, self.period)
        uses, turn = math.floor(self.period * self.factor), passes + self.turn
        return passes * uses + (rest + turn) * uses // self.period - turn * uses // self.period

    def reads_for(self, uses: int) -> int:
        """The fewest reads that give this many uses."""
        if not self.period:
            return reads_for(uses, self.factor)
        passes, rest = divmod(uses, total := math.floor(self.period * self.factor))
        turn, factor = passes + self.turn, Fraction(total, self.period)
        return passes * self.period + reads_for(rest + math.floor(turn * factor), factor) - turn

    def start(self, record: str = "") -> "Fixed":
        """The pace of one run."""
        return self

    def read_ahead(
        self, chunks: Iterator[T], weight: Callable[[T], int], batch: int, first: int = 0
    ) -> Prefetch[T]:
        """The source as this pace reads it. A batch weighs `batch`, and `first` comes before."""
        return Prefetch(chunks, 0)

    @property
    def most_fresh_share(self) -> Fraction:
        """The largest share of a batch that is fresh."""
        return 1 / self.factor

    def fresh_batches(self, count: int) -> Fraction:
        """The fresh examples that the first `count` batches take, in batches."""
        return count / self.factor

    def fresh_examples(self, before: int, index: int, size: int, used: int) -> int:
        """The count after batch `index`, whose `size` brings the examples so far to `used`."""
        return reads_for(used, self.factor)


class Auto:
    """Repeats a batch of reads only while the next is not ready, up to `factor` uses.

    Its `record` has a 1 for each fresh batch and a 0 for each repeat, which is all that timing
    decides. Started from a record, it repeats that run as far as it went.
    """

    follows_timing = True
    most_fresh_share = Fraction(1)

    def __init__(self, factor: Fraction, record: str = "") -> None:
        self.factor = factor
        self._bits = bytearray(record, "ascii")
        self._asked = self._taken = 0
        self._counted = (0, 0)
        self._ready: Callable[[int], bool] = lambda count: True

    def __str__(self) -> str:
        return "auto"

    @property
    def record(self) -> str:
        return self._bits.decode()

    def start(self, record: str = "") -> "Auto":
        return Auto(self.factor, record)

    def read_ahead(
        self, chunks: Iterator[T], weight: Callable[[T], int], batch: int, first: int = 0
    ) -> Prefetch[T]:
        # The source may reuse its arrays.
        ahead = Prefetch(map(copied, chunks), _READ_AHEAD * batch, weight)
        self.follow(lambda count: ahead.has(first + count * batch))
        return ahead

    def follow(self, ready: Callable[[int], bool]) -> None:
        """`ready(n)` tells whether the n-th fresh batch from now on has been read."""
        self._ready, self._taken = ready, 0

    def decide(self, must_be_fresh: bool) -> bool:
        """Whether the next batch is fresh."""
        if self._asked == len(self._bits):
            self._bits += b"1" if must_be_fresh or self._ready(self._taken + 1) else b"0"
        elif must_be_fresh:
            self._bits[self._asked] = ord("1")
        fresh = self._bits[self._asked] == ord("1")
        self._asked += 1
        self._taken += fresh
        return fresh

    def skip(self, count: int) -> None:
        """Passes over decisions of the record."""
        self._asked += count

    def fresh_batches(self, count: int) -> int:
        # The trainer asks at every step, so counting goes on from the last answer.
        start, fresh = self._counted if self._counted[0] <= count else (0, 0)
        self._counted = count, fresh + self._bits.count(b"1", start, count)
        return self._counted[1]

    def fresh_examples(self, before: int, index: int, size: int, used: int) -> int:
        return before + size * self._bits.count(b"1", index, index + 1)


Pace = Fixed | Auto


def as_pace(factor: Any, max_factor: int = 1) -> Pace:
    """The pace that a number, its text or "auto" stands for. 1.1 is exactly 11/10."""
    if isinstance(factor, str) and factor.strip().lower() == "auto":
        return Auto(as_pace(max_factor).factor)
    number = math.nan
    if isinstance(factor, str | numbers.Real) and not isinstance(factor, bool):
        with suppress(ValueError, OverflowError):
            number = float(factor)
    if not 1 <= number <= MAX_FACTOR:
        raise InputError(
            f"The echo factor {factor!r} is not auto, or a number from 1 to {MAX_FACTOR:,}. "
            "It counts all uses of a read: 1 is no echoing, and 2 is one repeat."
        )
    return Fixed(Fraction(number).limit_denominator(_MAX_DENOMINATOR))
