"""The ways to end a wait for input, what each is expected to save, and which one to take."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from echo_bench.echoing.arm import Arm, Where
from echo_bench.echoing.pace import as_pace
from echo_bench.echoing.policies import POLICIES
from echo_bench.errors import format_bytes
from echo_bench.machine import host_memory, threads
from echo_bench.profiling.chunks import ChunkedReads
from echo_bench.profiling.stages import LoaderTiming, Sizes, Stages, seconds_per_example

# Less than this is within the noise of a short measurement.
LEAST_SAVING = 1.15
# The paper found no use for more.
_MOST_FACTOR = 16
# Earlier places need fewer fresh examples, so a later one must be faster by more than this.
_WORTH_A_LATER_PLACE = 1.15
# Identical repeats seldom gain more than this, so an earlier place that offers it will do.
_AMPLE_SAVING = 4
# A factor of e usually gains about e to this power in reads, in the paper's studies and in ours.
_USUAL_POWER = {Where.BEFORE_AUGMENT: 0.75, Where.AFTER_AUGMENT: 0.5, Where.BATCH: 0.3}
# Where a run's epochs are not known: the fewest that a cache can help, a usual count, and many.
_EPOCHS = (2, 10, 100)
_FIXES = {"chunks": "Reading whole chunks", "workers": "Faster reading"}
_CALLED = _FIXES | {"cache": "A cache", "echo": "Echoing"}


@dataclass(frozen=True)
class Remedy:
    """Training is expected to take `gain` times less time, and from `low` to `high`.

    Attributes:
        action: "chunks", "workers", "cache", "echo" or "nothing".
        what: The sentence that says what to do.
        arm: The arm, if the action is to echo.
        arguments: Those of `echo` after the loader, if a study has measured the arm.
    """

    action: str
    what: str
    why: str
    gain: float = 1.0
    low: float = 1.0
    high: float = 1.0
    arm: str | None = None
    arguments: Sequence[str] = ()


def nothing(why: str) -> Remedy:
    return Remedy("nothing", "Change nothing.", why)


def more_workers(workers: int) -> list[int]:
    """One for each core, and more than that for reads that mostly wait."""
    usual = threads()
    return sorted({x for x in (usual, min(4 * max(workers, usual), 64)) if x > workers})


def faster_reading(
    ways: Iterable[tuple[str, Callable[[], Sizes]]],
    stages: Stages,
    compared: Sequence[LoaderTiming],
    seconds: float,
) -> list[Remedy]:
    """The best of other `ways` to read, and of the loaders that were `compared`, if any."""

    def remedy(what: str, timings: Sequence[float]) -> Remedy:
        gains = [stages.plain / replace(stages, read=x, decode=0).plain for x in timings]
        mean = sum(timings) / len(timings)
        why = f"A batch then came in {1000 * mean:.3g} ms, against {1000 * stages.source:.3g}."
        return Remedy("workers", what, why, sum(gains) / len(gains), min(gains), max(gains))

    found = []
    for what, start in ways:
        with closing(start()) as sizes:
            # Workers deliver in bursts, and the first of those hold what was read during start-up.
            next(sizes)
            timings = [seconds_per_example(sizes, seconds) * stages.batch_size for _ in range(4)]
        found.append(remedy(what, timings[1:]))
    for x in compared:
        usual = compared[0]
        if (x.storage, x.batch_size, x.classes) == (usual.storage, usual.batch_size, usual.classes):
            timing = stages.source * usual.examples_a_second / x.examples_a_second
            found.append(remedy(f"Read with {x.loader} and {x.workers} workers.", [timing]))
    # Fewer workers will do unless more are clearly better.
    best = max((x.gain for x in found), default=0)
    return [x for x in found if x.gain * LEAST_SAVING > best][:1]


def whole_chunks(stages: Stages, found: ChunkedReads | None) -> list[Remedy]:
    if not found:
        return []
    read = (1 - found.share) * stages.source + found.row_seconds * stages.batch_size
    gain = stages.plain / replace(stages, read=read, decode=0).plain
    what = (
        f"Read whole chunks of {found.rows:,} rows, and shuffle many chunks together. A workload "
        "does that if `Data` is given the stored arrays themselves."
    )
    why = (
        "Each read of a row decodes its whole chunk. By chunks, a batch would come in about "
        f"{1000 * read:.3g} ms, against {1000 * stages.source:.3g}."
    )
    return [Remedy("chunks", what, why, gain, gain, gain)]


def in_memory(size: int, how: str) -> str | None:
    """The sentence that recommends a cache, if so many bytes fit one."""
    fits = 0 < size <= host_memory() / 2
    return f"Keep the decoded data ({format_bytes(size)}) in memory, {how}." if fits else None


def cache(stages: Stages, what: str, most_epochs: float | None) -> Remedy:
    """Every epoch but the first is read from the cache. `most_epochs` is what the budget allows."""
    plain, cached = stages.plain, replace(stages, read=0, decode=0).plain
    epochs = [max(most_epochs * x, 1) for x in (0.25, 0.75, 1)] if most_epochs else _EPOCHS
    low, usual, high = (x * plain / (plain + (x - 1) * cached) for x in epochs)
    why = (
        f"Only the first epoch would wait for reading. The saving is for {epochs[1]:.3g} epochs, "
        f"and its range for {epochs[0]:.3g} to {epochs[2]:.3g}."
    )
    return Remedy("cache", what, why, usual, low, high)


def echo(stages: Stages) -> Remedy | None:
    """With the arm that is expected to save most. At best a repeat is worth a fresh example."""

    def most(place: Where, factor: float) -> float:
        return stages.plain / stages.step_seconds(place, factor)

    def usual(place: Where, factor: float) -> float:
        return most(place, factor) * factor ** (_USUAL_POWER[place] - 1)

    places, limits = list(_USUAL_POWER), {place: most(place, math.inf) for place in _USUAL_POWER}
    enough = min(max(limits.values()) / _WORTH_A_LATER_PLACE, _AMPLE_SAVING)
    latest = next(index for index, place in enumerate(places) if limits[place] >= enough)
    factors = [1.25, *(halves / 2 for halves in range(3, 2 * _MOST_FACTOR + 1))]
    arms = [(x, y) for x in places[: latest + 1] if limits[x] >= LEAST_SAVING for y in factors]
    if not arms:
        return None
    place, factor = max(arms, key=lambda pair: usual(*pair))
    arm = Arm(place, as_pace(factor), POLICIES["fair" if place.augments_each_use else "shuffle"])
    why = (
        "The device has time to use each read again. A repeat teaches less than a fresh example, "
        "so the saving is only a guess from other models, and may be none."
    )
    what = f"Echo, and give each step's loss to record_losses. Expect a factor near {arm.pace}."
    return Remedy("echo", what, why, usual(place, factor), 1, most(place, factor), str(arm))


def choose(remedies: Sequence[Remedy], otherwise: Remedy) -> Remedy:
    """The one that saves most, but for echoing, which changes what is learnt.

    That must win by a margin, and waits until the loader has no fix that was measured to help.
    """

    def worth(remedy: Remedy) -> float:
        if remedy.action != "echo":
            return remedy.gain
        return 0 if any(x.action in _FIXES for x in useful) else remedy.gain / LEAST_SAVING

    useful = [x for x in remedies if x.gain >= LEAST_SAVING or (x.action == "echo" and x.low > 1)]
    best, *others = sorted(useful, key=worth, reverse=True) or [otherwise]
    if not others:
        return best
    second = max(others, key=lambda each: each.gain)
    why = f"{best.why} {_CALLED[second.action]} would save about {1 - 1 / second.gain:.0%}."
    again = " Do this first, and then profile again." * (second.gain > best.gain)
    return replace(best, why=why + again)
