"""The way from the echo to the user's loop: prefetching, collating and the transform."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from echo_bench.echoing.adapters.loader import Task
from echo_bench.echoing.adapters.source import Source
from echo_bench.echoing.adapters.structure import PACKED, WHOLE, has_key
from echo_bench.echoing.loop import generators
from echo_bench.echoing.loop.options import Options
from echo_bench.echoing.prefetch import Prefetch


class Counted(NamedTuple):
    """A batch, and the epoch's two counts once it is used.

    Until it is collated and transformed, it has its `number` in the epoch.
    """

    batch: Any
    fresh_examples: int
    reads: int
    number: int | None = None


class Delivery:
    """Yields finished batches. All that it has taken from `echoed` and not yielded is `waiting`.

    Two threads that draw from one random generator give another result in every run. So the first
    batches are finished in the loop's own thread, which shows what the prefetching one may do.

    Without `prefetch`, the next batch is still echoed beside the step if `is_read` says that its
    data is there. Waiting for the loop to ask could then not make it any fresher.
    """

    def __init__(
        self,
        echoed: Iterator[Counted],
        is_read: Callable[[], bool],
        source: Source,
        options: Options,
        seed: list[int],
        waiting: Iterable[Counted],
    ) -> None:
        self._echoed, self._source, self._options, self._seed = echoed, source, options, seed
        self._taken = deque(waiting)
        self._ahead: Prefetch[Counted] | None = None
        self._is_read = is_read
        self._next_one: Prefetch[Counted] | None = None
        self._transform_draws: bool | None = None
        self._workers: Iterator[Any] | None = None
        # So many of the first of `_taken` are with the workers.
        self._sent = 0

    @property
    def waiting(self) -> list[Counted]:
        return [*self._taken, *(each for ahead in self._threads() for each in ahead.ready)]

    def __iter__(self) -> Iterator[Counted]:
        while self.has_next():
            is_packed = has_key((each := self._taken[0]).batch, PACKED)
            if each.number is not None:
                each = self._finish(each)
            self._taken.popleft()
            self._sent = max(self._sent - 1, 0)
            if self._options.prefetch and not self._ahead:
                self._consider_prefetching(is_packed)
            if not (self._ahead or self._taken) and self._is_read():
                self._next_one = Prefetch(itertools.islice(self._echoed, 1), 1)
                self._next_one.start()
            yield each

    def has_next(self) -> bool:
        return bool(self._taken) or self._take()

    def pause(self) -> None:
        for ahead in self._threads():
            ahead.pause()

    def close(self) -> None:
        for ahead in self._threads():
            ahead.close()
        self._echoed, self._workers = iter(()), None
        self._taken.clear()

    def _threads(self) -> Iterator[Prefetch[Counted]]:
        return filter(None, (self._next_one, self._ahead))

    def _take(self) -> bool:
        count = len(self._taken)
        self._taken.extend(itertools.islice(self._next_one or self._ahead or self._echoed, 1))
        if self._next_one:
            self._next_one.close()
            self._next_one = None
        return len(self._taken) > count

    def _consider_prefetching(self, is_packed: bool) -> None:
        draws, ahead = self._transform_draws, self._echoed
        if draws is None or (draws and self._source.draws is not False):
            return
        if not (draws or is_packed):
            # The thread must not transform a later batch before the loop has these.
            if self._taken:
                return
            ahead = (self._finish(each) for each in ahead)
        self._ahead = Prefetch(ahead, self._options.prefetch)
        self._ahead.start()

    def _finish(self, each: Counted) -> Counted:
        loader, transform, batch = self._source.loader, self._options.transform, each.batch
        if has_key(batch, PACKED):
            batch = self._from_workers() if loader.workers else loader.collation(self._task(each))
        elif has_key(batch, WHOLE):
            batch = batch[WHOLE]
        batch = loader.deliver(batch)
        watched = self._options.prefetch and self._transform_draws is None
        before = watched and generators.position()
        batch = transform(batch) if transform else batch
        if watched:
            self._transform_draws = bool(transform) and before != generators.position()
        return Counted(batch, each.fresh_examples, each.reads)

    def _task(self, each: Counted) -> Task:
        return each.batch[PACKED], [*self._seed, each.number or 0]

    def _from_workers(self) -> Any:
        if self._workers is None:
            self._workers = self._source.loader.collate_in_workers(self._tasks(), self._seed)
        return next(self._workers)

    def _tasks(self) -> Iterator[Task]:
        while self._sent < len(self._taken) or self._take():
            self._sent += 1
            yield self._task(self._taken[self._sent - 1])
