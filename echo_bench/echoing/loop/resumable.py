"""What `echo` returns: a stream that can be saved, restored and skipped forward."""

import copy
from dataclasses import asdict
from typing import Any

from echo_bench.echoing.copying import copied
from echo_bench.echoing.loop import states
from echo_bench.echoing.loop.epoch import Place
from echo_bench.echoing.loop.lengths import place_after
from echo_bench.echoing.loop.losses import Losses
from echo_bench.echoing.loop.memories import memory_of
from echo_bench.echoing.loop.source import Source
from echo_bench.echoing.loop.stream import Stream
from echo_bench.echoing.loop.summary import Tally
from echo_bench.echoing.pace import Fixed
from echo_bench.echoing.ranks import rank


class EchoStream(Stream):
    """Echoed batches. See `Stream` for epochs, counts and losses."""

    def skip(self, count: int) -> None:
        """Makes the next loop start after `count` batches, reading as few of those as it can."""
        if self._begun and self._yielded == count:
            return
        self._leave_epoch()
        self._end_epoch()
        mark = {"pass": self.epoch if self._numbered else None, "index": 0}
        place = Place(mark)
        if self._memory.catches_up:
            place = place_after(count, mark, self._source.loader, self._options) or place
        if self._options.auto:
            self._say_once("The pace of the skipped batches is lost, so some examples come twice.")
        self._source.resume(place.mark, self._numbered)
        self._open_epoch(place, skip=0 if place.moves else count)
        self._yielded, self._begun = count, True

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch. After an epoch's last, it is the next one's start."""
        state = self._state(self._is_at_end(), self._options.save_buffer)
        return state | {"buffer": state["buffer"] and states.as_bytes(state["buffer"])}

    def get_state(self) -> dict[str, Any]:
        """Like `state_dict` with the buffer, but an epoch's last batch does not end the epoch."""
        if not self._open and (not self._paces or self._source.is_iterator):
            self._start()
            self._begun = True
        return copied(self._state(False, True))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from the state of a stream with the same source and arguments."""
        state, options = states.opened(state, self._options)
        state = copied(state)
        self._end_epoch()
        if options != self._options:
            self._options, self._source = options, Source(self._batches, options, self._describe)
        buffer, within = state["buffer"] or {}, state["epoch"]
        self._memory = memory_of(options, buffer.get("memory"))
        self._records[: len(state["pace"])] = state["pace"]
        self._paces = list(map(options.pace.start, state["pace"]))
        self.fresh_examples, self.reads, fresh, reads, self._yielded = state["counts"]
        self.epoch, self._numbered = state["number"], state["numbered"]
        self._pass = state["examples"]
        self._tally, self._losses = Tally(**state["tally"] or {}), Losses(self._guard)
        if state["guard"]:
            self._guard.set_state(state["guard"] | ({} if buffer else {"kept": 0, "credit": 0.0}))
        self._begun, self._over = self._yielded != self._steps, False
        self._source.carry(state["between"])
        if not within:
            return
        place = Place(*within["place"])
        self._source.resume(buffer.get("source", place.mark), self._numbered)
        if self._steps and not (buffer or place.moves):
            self._say_once("Without save_buffer=True, this pass loses what was in the buffer.")
            self._open_epoch(Place(place.mark))
            return
        self._paces.pop()
        skip = 0 if buffer or place.moves else self._yielded
        self._open_epoch(place, within["order"], buffer, skip)
        self._counts_before = (fresh, reads)

    set_state = load_state_dict

    def _state(self, ended: bool, with_buffer: bool) -> dict[str, Any]:
        """Users keep it in their checkpoints. To change it, raise `states.VERSION`."""
        self._pause()
        self._losses.hand_over(wait=True)
        fresh, reads, found = self.fresh_examples, self.reads, self._pass
        place, yielded, within = self._place, self._yielded, self._open
        # A trainer that fetches ahead has not yet trained on all that it was given.
        if within and not with_buffer and self._trained and self._trained[1] + 1 < yielded:
            step, index, _ = self._trained
            place, yielded, ended = step.place, index + 1, False
        if ended and within and not self._steps:
            (fresh, reads, found), within = self._final_counts(), None
        state: dict[str, Any] = {
            "version": states.VERSION,
            "settings": str(self._options),
            "rule": self._options.rule,
            "rank": rank()[0],
            "number": self.epoch + ended,
            "numbered": self._numbered,
            "pace": self.pace,
            "counts": (fresh, reads, *self._counts_before, 0 if ended else yielded),
            "examples": found,
            "tally": asdict(self._tally),
            "guard": self._guard.get_state(),
            "between": None if within else self._source.between(),
            "epoch": None,
            "buffer": {"memory": self._memory.get_state(bool(within))} if with_buffer else None,
        }
        if within:
            pace = within.epoch.pace
            turn = (pace.period, pace.turn) if isinstance(pace, Fixed) else ()
            state["epoch"] = {
                "place": copy.deepcopy(list(place)),
                "order": [within.epoch.number, *turn],
            }
        if within and with_buffer:
            queued = [(x, (*step[:-1], tuple(step.place))) for x, step in within.waiting]
            state["buffer"] |= {
                "epoch": within.epoch.get_state(),
                "source": self._source.mark(),
                "queued": queued,
            }
        return state
