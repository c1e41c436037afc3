"""The way from the echo to the user's loop: prefetching, collating and the transform."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from echo_bench.echoing import generators
from echo_bench.echoing.loader import Task
from echo_bench.echoing.loop.epoch import Epoch, Step
from echo_bench.echoing.loop.source import Source
from echo_bench.echoing.options import Options
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.echoing.ranks import rank
from echo_bench.echoing.structure import PACKED, WHOLE, has_key

Echoed = tuple[Any, Step]


class Delivery:
    """Gives an epoch's finished batches. All that it has taken and not given is `waiting`.

    Two threads that draw from one random generator give another result in every run. So the first
    batches are finished in the loop's own thread, which shows what the prefetching one may do.
    """

    def __init__(
        self, epoch: Epoch, skip: int, source: Source, options: Options, waiting: Iterable[Echoed]
    ) -> None:
        self.epoch, self._source, self._options = epoch, source, options
        self._echoed, self._taken = epoch.run(skip), deque(waiting)
        self._seed = [options.seed, epoch.number, rank()[0]]
        self._ahead: Prefetch[Echoed] | None = None
        self._transform_draws: bool | None = None
        self._workers: Iterator[Any] | None = None
        # So many of the first of `_taken` are with the workers.
        self._sent = 0

    @property
    def waiting(self) -> list[Echoed]:
        return [*self._taken, *(self._ahead.ready if self._ahead else ())]

    def next(self) -> Echoed | None:
        if not self.has_next():
            return None
        each = first = self._taken[0]
        if each[1].number is not None:
            each = self._finish(*each)
        self._taken.popleft()
        self._sent = max(self._sent - 1, 0)
        if self._options.prefetch and not self._ahead:
            self._consider_prefetching(has_key(first[0], PACKED))
        return each

    def has_next(self) -> bool:
        return bool(self._taken) or self._take()

    def pause(self) -> None:
        # The later stage goes first, or its next request would start the earlier one again.
        if self._ahead:
            self._ahead.pause()
        if self.epoch.reader:
            self.epoch.reader.ahead.pause()

    def close(self) -> None:
        self.pause()
        if self._ahead:
            self._ahead.close()
        self._echoed, self._workers = iter(()), None
        self._taken.clear()
        self.epoch.close()

    def _take(self) -> bool:
        if each := next(self._ahead or self._echoed, None):
            self._taken.append(each)
        return bool(each)

    def _consider_prefetching(self, is_packed: bool) -> None:
        draws, ahead, reader = self._transform_draws, self._echoed, self.epoch.reader
        if draws is None or not reader:
            return
        if (
            draws
            and not self._options.auto
            and (reader.draws is not False or self._source.start_draws)
        ):
            return
        if not (draws or is_packed):
            # The thread must not transform a later batch before the loop has these.
            if self._taken:
                return
            ahead = itertools.starmap(self._finish, ahead)
        self._ahead = Prefetch(ahead, self._options.prefetch or 0)
        self._ahead.start()

    def _finish(self, batch: Any, step: Step) -> Echoed:
        loader, transform = self._source.loader, self._options.transform
        if has_key(batch, PACKED):
            task = self._task(batch, step)
            batch = self._from_workers() if loader.workers else loader.collation(task)
        elif has_key(batch, WHOLE):
            batch = batch[WHOLE]
        batch = loader.deliver(batch)
        watched = self._options.prefetch and self._transform_draws is None
        before = watched and generators.position()
        batch = transform(batch) if transform else batch
        if watched:
            self._transform_draws = bool(transform) and before != generators.position()
        return batch, step._replace(number=None) if self._options.prefetch else step

    def _task(self, batch: Any, step: Step) -> Task:
        return batch[PACKED], [*self._seed, step.number or 0]

    def _from_workers(self) -> Any:
        if self._workers is None:
            self._workers = self._source.loader.collate_in_workers(self._tasks(), self._seed)
        return next(self._workers)

    def _tasks(self) -> Iterator[Task]:
        while self._sent < len(self._taken) or self._take():
            self._sent += 1
            yield self._task(*self._taken[self._sent - 1])
