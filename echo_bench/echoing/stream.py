"""The echo stage for anyone's training loop."""

import math
import numbers
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from echo_bench import values
from echo_bench.echoing.adapters.layout import as_array
from echo_bench.echoing.adapters.source import count_batches, count_examples, is_iterable
from echo_bench.echoing.arm import Arm, Where
from echo_bench.echoing.epoch import Epoch, Options
from echo_bench.echoing.pace import Pace, as_pace
from echo_bench.echoing.policies import POLICIES
from echo_bench.echoing.policy import Policy, name_of, needs_losses
from echo_bench.echoing.remembered import Remembered
from echo_bench.echoing.spill import spill_folder
from echo_bench.errors import InputError, unknown

_DEFAULT_BUFFER_SIZES = {"example": 10_000, "batch": 1}


def echo(
    batches: Iterable[Any] | Callable[[], Iterable[Any]],
    factor: float | Literal["auto"],
    *,
    level: Literal["example", "batch"] = "example",
    buffer_size: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    spaced: bool = False,
    max_factor: int = 8,
    pace: Sequence[str] = (),
    transform: Callable[[Any], Any] | None = None,
    prefetch: int = 0,
    steps: int | None = None,
    policy: str | Policy | None = None,
    memory: int | str | None = None,
    spill: str | os.PathLike[str] | None = None,
) -> "EchoStream":
    """Uses everything in `batches` `factor` times, and reads it once.

    An epoch uses every read of the source, so its last batch may be short.
    The source may reuse its arrays, and each yielded batch is the caller's to keep or change.

    >>> import numpy as np
    >>> stream = echo([np.arange(4), np.arange(4, 8)], 2, buffer_size=4)
    >>> sorted(np.concatenate(list(stream)).tolist())
    [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7]
    >>> stream.fresh_examples, stream.reads
    (8, 8)

    Args:
        batches: Arrays, or nested dicts, tuples and lists of arrays, with a shared first axis.
            A function that returns such batches is called for each epoch.
        factor: Uses of each read, at least 1. With 2.5, reads are used 2 and 3 times in turn.
            "auto" reads in a thread, and repeats only when fresh data is not ready.
        level: "example" mixes the copies into new batches; "batch" repeats whole batches.
        buffer_size: The examples (by default 10,000) or batches (by default 1, which does not
            shuffle) in the shuffle buffer that follows the echo.
        batch_size: The size of the yielded batches; by default that of the source's.
        seed: Decides the shuffle.
        spaced: Short for `policy="spaced"`.
        max_factor: Under "auto", the most uses of a read.
        pace: Under "auto", the `pace` of an earlier stream, whose batches then come again.
        transform: `batch -> batch`, applied after the echo. Augment here.
        prefetch: The batches that a thread keeps ready, echoed and transformed.
        steps: The batches of every epoch. The source is started again whenever it ends.
        policy: Which reads make a batch. "fair" repeats from all that it remembers, and has no
            buffer to tune. "shuffle", the default, is the paper's buffer. "spaced" keeps copies a
            whole buffer apart. Or give a `Policy` of your own.
        memory: The most that "fair" or your own policy remembers: a size such as "8GB", or a
            number of examples. By default a machine's ranks share a quarter of its RAM.
        spill: A folder on a local disk to keep the memory in, so that it can exceed the RAM.
            By default a machine's ranks then share half of the free disk.
    """
    if level not in _DEFAULT_BUFFER_SIZES:
        raise unknown("level", level, _DEFAULT_BUFFER_SIZES)
    if not (is_iterable(batches) or callable(batches)):
        raise InputError(f"batches is a {type(batches).__name__}. Give an iterable of batches.")
    if transform is not None and not callable(transform):
        raise InputError(f"transform must be a function of a batch, not {transform!r}.")
    where = Where.BATCH if level == "batch" else Where.BEFORE_AUGMENT
    arm = Arm(where, as_pace(factor, _whole("max_factor", max_factor)), _policy(policy, spaced))
    _check_combination(arm, buffer_size, memory, spill, prefetch)
    if isinstance(pace, str) or any(
        not arm.pace.follows_timing or set(x) - {"0", "1"} for x in pace
    ):
        raise InputError('pace must be the `pace` of an earlier stream, and the factor "auto".')
    options = Options(
        arm,
        _whole("buffer_size", _DEFAULT_BUFFER_SIZES[level] if buffer_size is None else buffer_size),
        None if batch_size is None else _whole("batch_size", batch_size),
        _whole("seed", seed, 0),
        transform,
        _whole("prefetch", prefetch, 0),
        None if steps is None else _whole("steps", steps),
        None if memory is None else values.memory("memory", memory),
        None if spill is None else spill_folder(spill),
    )
    return EchoStream(batches, options, pace)


def _policy(policy: str | Policy | None, spaced: bool) -> Policy:
    if spaced and policy not in (None, "spaced"):
        raise InputError(f"spaced=True contradicts policy={policy!r}. Leave one out.")
    if isinstance(policy, type) and issubclass(policy, Policy):
        raise InputError(f"policy is a class. Give an instance: {policy.__name__}().")
    if isinstance(policy, Policy):
        return policy
    if not isinstance(name := policy or ("spaced" if spaced else "shuffle"), str):
        raise InputError(f"policy is {policy!r}. Give a name, or an object with `plan(stage)`.")
    if name not in POLICIES:
        raise unknown("policy", name, POLICIES)
    return POLICIES[name]


def _check_combination(arm: Arm, buffer_size: Any, memory: Any, spill: Any, prefetch: Any) -> None:
    name = name_of(arm.policy)
    if arm.has_buffer and (memory is not None or spill is not None):
        raise InputError(
            f'The {name} policy has a buffer_size, and no memory or spill. Add policy="fair".'
        )
    if not arm.has_buffer and buffer_size is not None:
        raise InputError(f"The {name} policy has no buffer. To cap what it keeps, give `memory`.")
    if spill is not None and arm.where.whole_batches:
        raise InputError('Whole batches cannot go to disk. Leave out spill, or level="batch".')
    if needs_losses(arm.policy) and prefetch:
        raise InputError(f"{name} needs each step's losses before the next batch. Drop prefetch.")


class EchoStream:
    """Echoed batches, and the counts of what was read for them, over all epochs.

    A `for` loop is an epoch. It starts the source again, unless that is an iterator, which goes on
    where it was. Threads run only inside the loop, or from `next` until `close`.

    Attributes:
        fresh_examples: The reads that the batches so far needed: their examples over the factor.
        reads: The examples taken from the source, with those that still wait in the buffer.
    """

    def __init__(self, batches: Any, options: Options, pace: Sequence[str]) -> None:
        self.fresh_examples = self.reads = 0
        self._batches = batches
        self._options = options
        self._steps = options.steps
        self._records = list(pace)
        self._paces: list[Pace] = []
        self._counts_before = (0, 0)
        self._yielded = 0
        self._examples: tuple[int, int] | None = None
        # Whether the next loop takes up an epoch that `next` or `set_state` began.
        self._begun = False
        # Whether the last epoch has ended, after which only a new loop starts another.
        self._over = False
        # At most one epoch, in a container that the finalizer can hold without holding `self`.
        self._open: deque[Epoch] = deque()
        self._remembered = self._new_memory()
        weakref.finalize(self, _close, self._open).atexit = False

    @property
    def pace(self) -> list[str]:
        """What timing decided under "auto", by epoch: 1 for a fresh batch and 0 for a repeat."""
        return [pace.record for pace in self._paces]

    def __iter__(self) -> Iterator[Any]:
        if not self._begun:
            if self._yielded == self._steps or not isinstance(self._batches, Iterator):
                self._yielded = 0
            if not (self._steps or isinstance(self._batches, Iterator)):
                self._end_epoch()
        self._begun = self._over = False
        return self._loop()

    def __next__(self) -> Any:
        if self._over:
            raise StopIteration
        self._begun = True
        try:
            return self._next()
        except BaseException:
            self._begun = False
            raise

    def __len__(self) -> int:
        arm, size = self._options.arm, self._options.batch_size
        if self._steps:
            return self._steps
        whole, factor, fixed = arm.where.whole_batches, arm.pace.factor, not arm.pace.follows_timing
        if fixed and whole and not size and (count := count_batches(self._batches)):
            return math.floor(count * factor)
        if not (fixed and (known := count_examples(self._batches) or self._examples)):
            raise TypeError("This stream's length is not known before it ends. Give `steps`.")
        examples, size = known[0], size or known[1]
        if whole:
            return math.floor(-(-examples // size) * factor)
        return -(-math.floor(examples * factor) // size)

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> "EchoStream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the epoch that is under way, and frees its threads, its buffer and its memory."""
        self._end_epoch()
        self._remembered = self._new_memory()

    def record_losses(self, losses: Any) -> None:
        """Tells a policy that needs losses those of the last batch, one for each example."""
        plan = self._remembered and self._remembered.plan
        if plan and plan.policy.needs_losses:
            scores = np.asarray(as_array(losses.float() if hasattr(losses, "float") else losses))
            whole = self._options.arm.where.whole_batches
            plan.policy.record_losses(scores.mean()[None] if whole else scores)

    def get_state(self) -> dict[str, Any]:
        """The position after the last batch, as plain data, with the source's and the buffer."""
        if not self._open and (not self._paces or isinstance(self._batches, Iterator)):
            self._start()
            self._begun = True
        state = {
            "settings": self._settings(),
            "epoch": self._open[0].get_state() if self._open else None,
            "pace": self.pace,
            "counts": (self.fresh_examples, self.reads, *self._counts_before, self._yielded),
        }
        return state | ({"memory": self._remembered.get_state()} if self._remembered else {})

    def set_state(self, state: dict[str, Any]) -> None:
        """Goes on from `get_state` of a stream with the same source and arguments."""
        if not isinstance(state, dict) or state.get("settings") != self._settings():
            raise InputError(
                f"This is not the state of a stream with {self._settings()}. "
                "Give `echo` the arguments that the state was saved with."
            )
        self.close()
        self._remembered = self._new_memory(state.get("memory"))
        self._records[: len(state["pace"])] = state["pace"]
        ended = state["pace"][: -1 if state["epoch"] else None]
        self._paces = list(map(self._options.arm.pace.start, ended))
        if state["epoch"]:
            self._start(state["epoch"])
        self.fresh_examples, self.reads, fresh, reads, self._yielded = state["counts"]
        self._counts_before = fresh, reads
        self._begun, self._over = self._yielded != self._steps, False

    def _loop(self) -> Iterator[Any]:
        try:
            while True:
                yield self._next()
        except StopIteration:
            return
        finally:
            self._pause()

    def _pause(self) -> None:
        for epoch in self._open:
            epoch.pause()

    def _next(self) -> Any:
        if self._yielded == self._steps:
            self._pause()
            self._over = True
            raise StopIteration
        if not self._open:
            self._start()
        epoch = self._open[0]
        try:
            batch, fresh, reads = next(epoch.batches)
        except StopIteration:
            self._examples, self._over = self._examples or epoch.examples, True
            self.fresh_examples = self.reads
            self._end_epoch()
            if self._steps:
                raise InputError(
                    f"The source ended after {self._yielded} of {self._steps} steps. To have it "
                    "started again, give a loader, or the function that makes the iterator."
                ) from None
            raise
        except BaseException:
            self.close()
            raise
        self._yielded += 1
        self.fresh_examples = self._counts_before[0] + fresh
        self.reads = self._counts_before[1] + reads
        return batch

    def _start(self, state: Any = None) -> None:
        options, number = self._options, len(self._paces)
        pace = options.arm.pace.start(*self._records[number : number + 1])
        self._paces.append(pace)
        self._counts_before = (self.fresh_examples, self.reads)
        seed = [options.seed, number] if number else options.seed
        self._open.append(Epoch(self._batches, options, seed, pace, self._remembered, state))

    def _end_epoch(self) -> None:
        self._begun = False
        _close(self._open)

    def _new_memory(self, saved: Any = None) -> Remembered | None:
        x = self._options
        return None if x.arm.has_buffer else Remembered(x.arm, x.seed, x.memory, x.spill, saved)

    def _settings(self) -> str:
        """What tells this stream's states from others'. Saved states hold this very text."""
        options, arm = self._options, self._options.arm
        level, name = "batch" if arm.where.whole_batches else "example", name_of(arm.policy)
        policy = {"shuffle": "spaced=False", "spaced": "spaced=True"}.get(name, f"policy={name}")
        size = (
            f"buffer_size={options.buffer_size}" if arm.has_buffer else f"memory={options.memory}"
        )
        return (
            f"{level}:{arm.pace}, {size}, "
            f"batch_size={options.batch_size}, {policy}, seed={options.seed}, steps={self._steps}"
            + (f", max_factor={arm.pace.factor}" if arm.pace.follows_timing else "")
        )


def _close(epochs: deque[Epoch]) -> None:
    while epochs:
        epochs.pop().close()


def _whole(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Real) or value < least or value % 1 != 0:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]
