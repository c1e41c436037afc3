"""What follows from the length of the source: that of an epoch, and where extra uses fall."""

import math

from echo_bench.echoing.loader import Loader
from echo_bench.echoing.loop.epoch import Place
from echo_bench.echoing.loop.source import Mark
from echo_bench.echoing.options import Options
from echo_bench.echoing.pace import Fixed, reads_for
from echo_bench.echoing.policy import sized_by

# The examples of a pass and of its first batch, and the pass's rows.
Pass = tuple[int, ...] | None
# A pace's sums stay within 64 bits up to this period.
_LONGEST_PERIOD = 10**8


def count_batches(loader: Loader | None, seen: Pass, options: Options) -> int | None:
    """The batches of an epoch without `steps`, if they are known. An earlier pass had `seen`."""
    if options.auto or not (found := _pass(loader, seen, options)):
        return None
    rows, size = found
    uses = math.floor(rows * options.pace.factor)
    return uses // size if loader and loader.drop_last else -(-uses // size)


def turned(pace: Fixed, epoch: int, loader: Loader, seen: Pass, options: Options) -> Fixed:
    """A pace under which a source that keeps its order gets its extra uses in new places."""
    factor = pace.factor
    if factor.denominator == 1 or sized_by(options.policy) == "memory" or loader.shuffles:
        return pace
    rows = (_pass(loader, seen, options) or (0, 0))[0]
    rows = rows if rows <= _LONGEST_PERIOD else 0
    if options.steps:
        # Over other lengths, they move by themselves.
        return Fixed(factor, rows, epoch) if rows and rows % factor.denominator == 0 else pace
    unknown = _LONGEST_PERIOD - _LONGEST_PERIOD % factor.denominator
    return Fixed(factor, rows or unknown, epoch) if epoch else pace


def place_after(moves: int, start: Mark, loader: Loader, options: Options) -> Place | None:
    """Where `fair` is after so many moves: under "auto", the earliest that it can be."""
    if not (known := (math.inf, 1) if options.untouched else loader.count_examples()):
        return None
    size = options.batch_size or known[1]
    fresh = max(reads_for(moves * size, options.pace.factor), size)
    index = (fresh - 1) // known[1]
    rows = index * known[1]
    return Place(start | {"index": index}, rows, None if options.untouched else rows, moves, fresh)


def _pass(loader: Loader | None, seen: Pass, options: Options) -> tuple[int, int] | None:
    """The reads of a pass and of an echoed batch, where a read is an example or a whole batch."""
    if options.untouched and (batches := (loader and loader.count_batches()) or (seen or ())[2:]):
        return batches if isinstance(batches, int) else batches[0], 1
    if not (known := (loader and loader.count_examples()) or seen):
        return None
    examples, size = known[0], options.batch_size or known[1]
    if not options.whole_batches:
        return examples, size
    return -(-examples // size), 1
