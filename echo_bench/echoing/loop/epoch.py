"""One epoch of `echo`, or with `steps` all of them: it gathers rows as the plan says."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from echo_bench.echoing.buffer import Columns, Feed
from echo_bench.echoing.copying import copied
from echo_bench.echoing.loop.memories import Buffered
from echo_bench.echoing.loop.reader import Reader
from echo_bench.echoing.loop.source import END, Mark, Source
from echo_bench.echoing.options import Options
from echo_bench.echoing.pace import Auto, Pace


class Place(NamedTuple):
    """Where an epoch goes on if its rows were not saved.

    Attributes:
        rows: The epoch's reads before the mark. `examples` counts the same, if that is known.
        moves: Its moves so far, which have used `fresh` rows. At 0 it starts anew from the mark.
    """

    mark: Mark
    rows: int = 0
    examples: int | None = 0
    moves: int = 0
    fresh: int = 0


class Step(NamedTuple):
    """What is known of an echoed batch. The counts are the epoch's, once the batch is used.

    Attributes:
        number: Its number in the epoch, until it is collated and transformed.
        place: The fields of the `Place` after it.
    """

    fresh_examples: int
    reads: int
    number: int | None
    size: int
    uses: Any
    starts_pass: bool
    place: tuple[Any, ...]


class Epoch:
    """The source is at the mark of `place`, or where the `saved` state left it.

    Attributes:
        number: Decides the order, with the seed.
        reader: It is there from the first batch on.
        examples: Those that were read, and `rows` the same in rows.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        memory: Buffered,
        number: int,
        pace: Pace,
        place: Place,
        saved: dict[str, Any] | None = None,
    ) -> None:
        self._source, self._options, self._memory = source, options, memory
        self.number, self.pace, self.place, self._saved = number, pace, place, saved
        self.reader: Reader | None = None
        self.examples, self.rows, self.first_size = 0, place.rows, 1
        self._passes: list[int] = []
        self._driver: Any = None
        self._used = self._fresh = self._reads = 0

    def run(self, skip: int) -> Iterator[tuple[Any, Step]]:
        """Each batch but the first `skip`."""
        if not (saved := self._saved or self._first_state()):
            return
        options, memory, feed = self._options, self._memory, self._open(saved)
        driver, level = self._driver, memory.level
        drops_short = self._source.loader.drop_last and not options.untouched
        for move, columns in driver.batches(memory.rows, feed, may_end=True):
            (batch, size), index = level.batch(columns), driver.moves + driver.drained - 1
            self._used += size
            fresh = memory.fresh_examples(self._fresh, index, size, self._used)
            self._reads = max(self._reads, self.examples)
            self._fresh, uses = min(fresh, self._reads), memory.used(move, self._passes)
            starts_pass, self._passes = bool(self._passes), []
            if skip or (drops_short and size < level.batch_size):
                skip = max(skip - 1, 0)
                memory.record_losses(None)
                continue
            progress = (driver.moves, driver.taken) if memory.catches_up else ()
            here = (*self.place[:3], *progress)
            uses = uses.item() if options.whole_batches else uses
            yield batch, Step(self._fresh, self._reads, index, size, uses, starts_pass, here)

    def get_state(self) -> dict[str, Any] | None:
        """Plain data, while the reader pauses."""
        if not self.reader:
            return self._saved
        driver, level, rest = self._driver, self._memory.level, self._memory.level.rest()
        pending = [(rest, None)] if rest else []
        ready = [(x.columns, x.mark) for x in self.reader.ahead.ready if x.size]
        position = {"moves": driver.moves, "drained": driver.drained, "taken": driver.taken}
        counts = {"used": self._used, "fresh_examples": self._fresh, "reads": self._reads}
        return {
            "position": position | counts,
            # The rest of a batch was counted as read, and will be again.
            "pulled": self.examples - (len(rest[0]) if rest else 0),
            "pending": [(level.as_read(x), mark) for x, mark in [*pending, *ready]],
        }

    def close(self) -> None:
        """Frees the rows and the source now. They are in cycles, which Python frees late."""
        if self.reader:
            self.reader.ahead.close()
        self.reader = self._saved = self._driver = None
        self._memory.end_epoch()
        self._source.leave()

    def _open(self, saved: dict[str, Any]) -> Feed:
        """Makes the driver and the reader, and brings them to the saved position or the place."""
        options, memory, position = self._options, self._memory, saved["position"]
        seed = [options.seed, self.number] if self.number else options.seed
        first = saved["pending"][0][0] if saved["pending"] else None
        driver = memory.open(first, self._source.loader, seed, self.pace, position.get("moves"))
        level, place = memory.level, self.place
        self._driver, self._saved, self.first_size = driver, None, level.first_size
        driver.taken, driver.drained = position.get("taken", 0), position.get("drained", 0)
        self._used, self._fresh = position.get("used", 0), position.get("fresh_examples", 0)
        self._reads, self.rows = position.get("reads", 0), position.get("taken", place.rows)
        self.examples = place.rows * self.first_size if saved["pulled"] is None else saved["pulled"]
        reader = self.reader = Reader(self._source, options, memory, saved["pending"])
        feed = level.feed(self._columns(reader))
        if place.moves and not position:
            memory.catch_up(feed, place.fresh - place.rows, place.moves, place.fresh)
            driver.moves, driver.taken = place.moves, place.rows + feed.taken
            self._passes.clear()
        if isinstance(self.pace, Auto):
            taken = feed.taken
            self.pace.follow(lambda count: reader.ahead.has(taken + count * level.batch_weight))
        return feed

    def _first_state(self) -> dict[str, Any] | None:
        source = self._source
        while not source.ended or source.restart():
            source.loader.watch()
            batch, mark = source.read()
            if batch is not END and source.loader.structure.length(batch):
                pending = [(copied(batch), mark)]
                return {"position": {}, "pulled": self.place.examples, "pending": pending}
        return None

    def _columns(self, reader: Reader) -> Iterator[Columns]:
        # Other policies go through the epoch again. Under `steps` that would be the whole run.
        follows = self._memory.catches_up or self._options.steps
        for columns, size, mark in reader:
            if mark and not mark["index"]:
                self._passes.append(self.rows)
            if mark and size and follows:
                self.place = Place(mark, self.rows, self.examples)
            self.examples, self.rows = self.examples + size, self.rows + len(columns[0])
            yield columns
