"""The stages of one epoch of `echo`: source, echo, transform and prefetch."""

import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from echo_bench.echoing.auto import Pace
from echo_bench.echoing.mixer import Counted, Mixer, Options
from echo_bench.echoing.plan import Seed
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.echoing.source import Source


class Epoch:
    """`batches` yields `Counted`. Between two of them the epoch can pause, and save its state."""

    def __init__(
        self,
        batches: Any,
        endless: bool,
        options: Options,
        seed: Seed,
        pace: Pace,
        transform: Callable[[Any], Any] | None,
        prefetch: int,
        state: dict[str, Any] | None,
    ) -> None:
        saved = copy.deepcopy(state or {})
        self._source = Source(batches, endless, saved.get("source"))
        self._source.ended = saved.get("ended", False)
        self._mixer = Mixer(self._source, options, seed, pace, saved.get("mixer"))
        made = iter(self._mixer)
        if transform:
            made = (each._replace(batch=transform(each.batch)) for each in made)
        self._prefetch = Prefetch(made, prefetch) if prefetch else None
        queued = self._queued = deque(Counted(*each) for each in saved.get("queued", ()))
        earlier = (queued.popleft() for _ in range(len(queued)))
        self.batches: Iterator[Counted] = itertools.chain(earlier, self._prefetch or made)

    @property
    def examples(self) -> tuple[int, int]:
        return self._mixer.examples

    def pause(self) -> None:
        # The later stage goes first, or its next request would start the earlier one again.
        if self._prefetch:
            self._prefetch.pause()
        self._mixer.pause()

    def close(self) -> None:
        self.pause()
        self._mixer.close()

    def get_state(self) -> dict[str, Any]:
        self.pause()
        queued = [*self._queued, *(self._prefetch.ready if self._prefetch else ())]
        return {
            "source": copy.deepcopy(self._source.get_state()),
            "ended": self._source.ended,
            "mixer": self._mixer.get_state(),
            "queued": copy.deepcopy(list(map(tuple, queued))),
        }
