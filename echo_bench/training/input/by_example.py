"""A policy's memory over data that has an index: an example that is still there is not read again.

The plan's rows then hold only the number of a **slot**, and all reads of one example share a slot.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import tee

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.splits import Chunks, Indexed, Reading
from echo_bench.echoing.buffer import Columns, Feed
from echo_bench.echoing.driver import Rows
from echo_bench.training.input.example_cache import pieces_around

_ABSENT = -1
NAMES = ["slot", "read"]


def slots_needed(examples: int, rows: int, chunk_size: int) -> int:
    """Slots are given out a chunk at a time, and freed a chunk at a time."""
    return min(examples, rows + 2 * chunk_size)


class ByExample:
    """One shard's `rows`, which a feed of the columns `NAMES` fills. `slots` holds the examples.

    Unless there are as many rows as examples, the plan must remember just the latest reads. What
    is still there then follows from the order alone, so reads can run ahead.

    Attributes:
        reads: What storage has delivered for the rows so far.
    """

    def __init__(self, split: Indexed, reading: Reading, rows: int, slots: Rows) -> None:
        self._split, self._reading, self._slots, self.reads = split, reading, slots, 0
        self._slot_in_row = np.zeros(rows, np.int64)
        self._slot_of_example = np.full(split.size, _ABSENT)
        self._last_read = np.zeros(split.size, np.int64)
        # The latest reads that are remembered, and each piece of those with its first read.
        self._window = rows if rows < split.size else None
        self._recent: deque[tuple[int, np.ndarray]] = deque()
        self._looked_up = 0
        self._free = np.arange(slots_needed(split.size, rows, reading.chunk_size))[::-1].copy()
        self._free_count = len(self._free)
        # What has been read ahead waits here, in the order of the feed.
        self._fetched: deque[Batch] = deque()
        self._examples = Feed(map(self._columns, iter(self._fetched.popleft, None)))

    def resume(self, earlier: np.ndarray, start: int) -> Chunks:
        """As `Split.resume`. What was remembered by `start` is read again now, and not counted."""
        split, reading, remembered = self._split, self._reading, [np.empty(0, int)]
        before, after = pieces_around(split, reading, start)
        for examples in before:
            first = self._looked_up
            low, high = np.searchsorted(earlier, (first, first + len(examples)))
            remembered.append(examples[earlier[low:high] - first])
            self.reads += int(self._look_up(examples)[2].sum())
        kept = np.flatnonzero(self._slot_of_example != _ABSENT)
        for examples, chunk in split.read(split.pieces([kept], reading), reading):
            self._slots.fill(self._slot_of_example[examples], Feed([self._columns(chunk)]))
        return self._chunks(self._slot_of_example[np.concatenate(remembered)], after)

    def fill(self, rows: np.ndarray, feed: Feed) -> bool:
        done = 0
        for slots, read in feed.take(len(rows)):
            self._slot_in_row[rows[done : done + len(slots)]] = slots
            self._slots.fill(new := slots[read], self._examples)
            self.reads, done = self.reads + len(new), done + len(slots)
        return True

    def gather(self, rows: np.ndarray) -> Columns:
        return self._slots.gather(self._slot_in_row[rows])

    def _chunks(self, remembered: np.ndarray, pieces: Iterator[np.ndarray]) -> Chunks:
        if len(remembered):
            yield {"slot": remembered, "read": np.zeros(len(remembered), bool)}
        ahead, lookups = tee(map(self._look_up, pieces))
        wanted = (examples[read] for examples, _, read in ahead)
        with closing(self._split.read(wanted, self._reading)) as fetched:
            for (_, slots, read), (_, new) in zip(lookups, fetched, strict=True):
                self._fetched.extend([new] if new else [])
                yield {"slot": slots, "read": read}

    def _columns(self, chunk: Batch) -> Columns:
        return [chunk[name] for name in self._split.sample]

    def _look_up(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The examples, the slot of each, and whether it must be read. One may come twice."""
        start, self._looked_up = self._looked_up, self._looked_up + len(examples)
        distinct, firsts = np.unique(examples, return_index=True)
        if self._window:
            self._free_before(start - self._window)
            self._recent.append((start, examples))
        absent = missing = self._slot_of_example[distinct] == _ABSENT
        if self._window:
            missing = absent | (start + firsts - self._last_read[distinct] > self._window)
            self._last_read[examples] = np.arange(start, self._looked_up)
        top, self._free_count = self._free_count, self._free_count - int(absent.sum())
        self._slot_of_example[distinct[absent]] = self._free[self._free_count : top]
        read = np.zeros(len(examples), bool)
        read[firsts[missing]] = True
        return examples, self._slot_of_example[examples], read

    def _free_before(self, oldest: int) -> None:
        while self._recent and self._recent[0][0] + len(self._recent[0][1]) <= oldest:
            start, examples = self._recent.popleft()
            gone = examples[self._last_read[examples] == start + np.arange(len(examples))]
            top, self._free_count = self._free_count, self._free_count + len(gone)
            self._free[top : self._free_count] = self._slot_of_example[gone]
            self._slot_of_example[gone] = _ABSENT
