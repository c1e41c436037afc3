"""What follows from the length of the source: that of an epoch, and where extra uses fall."""

import math

from echo_bench.echoing.adapters.loader import Loader
from echo_bench.echoing.loop.options import Options
from echo_bench.echoing.pace import Fixed

# The examples of a pass and of its first batch.
Examples = tuple[int, int] | None
# A pace's sums stay within 64 bits up to this period.
_LONGEST_PERIOD = 10**8


def count_batches(loader: Loader | None, seen: Examples, options: Options) -> int | None:
    """The batches of an epoch without `steps`, if they are known. An earlier pass had `seen`."""
    if options.auto or not (found := _pass(loader, seen, options)):
        return None
    rows, size = found
    uses = math.floor(rows * options.arm.pace.factor)
    return uses // size if loader and loader.drop_last else -(-uses // size)


def turned(pace: Fixed, epoch: int, loader: Loader, seen: Examples, options: Options) -> Fixed:
    """A pace under which a source that keeps its order gets its extra uses in new places."""
    factor = pace.factor
    if factor.denominator == 1 or not options.arm.has_buffer or loader.shuffles:
        return pace
    rows = (_pass(loader, seen, options) or (0, 0))[0]
    rows = rows if rows <= _LONGEST_PERIOD else 0
    if options.steps:
        # Over other lengths, they move by themselves.
        return Fixed(factor, rows, epoch) if rows and rows % factor.denominator == 0 else pace
    unknown = _LONGEST_PERIOD - _LONGEST_PERIOD % factor.denominator
    return Fixed(factor, rows or unknown, epoch) if epoch else pace


def _pass(loader: Loader | None, seen: Examples, options: Options) -> tuple[int, int] | None:
    """The reads of a pass and of an echoed batch, where a read is an example or a whole batch."""
    if options.whole_batches and not options.batch_size and loader and loader.count_batches():
        return loader.count_batches() or 0, 1
    if not (known := (loader and loader.count_examples()) or seen):
        return None
    examples, size = known[0], options.batch_size or known[1]
    if not options.whole_batches:
        return examples, size
    return -(-examples // size), 1
