"""The ways to end a wait for input, what each is expected to save, and which one to take."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from echo_bench.echoing.arm import Arm, Where
from echo_bench.errors import format_bytes
from echo_bench.machine import host_memory, threads
from echo_bench.profiling.advice import LEAST_SAVING, most_gain, usual_gain
from echo_bench.profiling.stages import Sizes, Stages, seconds_per_example

# Where a run's epochs are not known: the fewest that a cache can help, a usual count, and many.
_EPOCHS = (2, 10, 100)


@dataclass(frozen=True)
class Remedy:
    """Training is expected to take `gain` times less time, and from `low` to `high`.

    Attributes:
        action: "workers", "cache", "echo" or "nothing".
        what: The sentence that says what to do.
        arm: The arm, if the action is to echo.
    """

    action: str
    what: str
    why: str
    gain: float = 1.0
    low: float = 1.0
    high: float = 1.0
    arm: str | None = None


def nothing(why: str) -> Remedy:
    return Remedy("nothing", "Change nothing.", why)


def more_workers(workers: int) -> list[int]:
    """One for each core, and more than that for reads that mostly wait."""
    usual = threads()
    return sorted({x for x in (usual, min(4 * max(workers, usual), 64)) if x > workers})


def faster_readings(
    ways: Iterable[tuple[str, Callable[[], Sizes]]],
    stages: Stages,
    rows: list[dict[str, Any]] | None,
    seconds: float,
) -> list[Remedy]:
    """The best of other `ways` to read, and of the loaders among the `rows` of a comparison."""
    found = []
    for what, start in ways:
        with closing(start()) as sizes:
            # Workers deliver in bursts, and the first of those hold what was read during start-up.
            next(sizes)
            timings = [seconds_per_example(sizes, seconds) * stages.batch_size for _ in range(4)]
        found.append(faster_reading(stages, what, timings[1:]))
    for row in rows or ():
        if rows and all(row[key] == rows[0][key] for key in ("storage", "batch_size", "classes")):
            what = f"Read with {row['loader']} and {row['workers']} workers."
            ratio = rows[0]["examples_a_second"] / row["examples_a_second"]
            found.append(faster_reading(stages, what, [stages.source * ratio]))
    # Fewer workers will do unless more are clearly better.
    best = max((x.gain for x in found), default=0)
    return [x for x in found if x.gain * LEAST_SAVING > best][:1]


def faster_reading(stages: Stages, what: str, seconds: Sequence[float]) -> Remedy:
    """`seconds` are several timings of a batch, read in the other way."""
    plain = stages.step_seconds(Where.NONE, 1)
    gains = [plain / replace(stages, read=x, decode=0).step_seconds(Where.NONE, 1) for x in seconds]
    mean = sum(seconds) / len(seconds)
    why = f"A batch then came in {1000 * mean:.3g} ms, against {1000 * stages.source:.3g}."
    return Remedy("workers", what, why, sum(gains) / len(gains), min(gains), max(gains))


def in_memory(size: int, how: str) -> str | None:
    """The sentence that recommends a cache, if so many bytes fit one."""
    fits = 0 < size <= host_memory() / 2
    return f"Keep the decoded data ({format_bytes(size)}) in memory, {how}." if fits else None


def cache(stages: Stages, what: str, most_epochs: float | None) -> Remedy:
    """Every epoch but the first is read from the cache. `most_epochs` is what the budget allows."""
    plain = stages.step_seconds(Where.NONE, 1)
    cached = replace(stages, read=0, decode=0).step_seconds(Where.NONE, 1)
    epochs = [max(most_epochs * x, 1) for x in (0.25, 0.75, 1)] if most_epochs else _EPOCHS
    low, usual, high = (x * plain / (plain + (x - 1) * cached) for x in epochs)
    why = (
        f"Only the first epoch would wait for reading. The saving is for {epochs[1]:.3g} epochs, "
        f"and its range for {epochs[0]:.3g} to {epochs[2]:.3g}."
    )
    return Remedy("cache", what, why, usual, low, high)


def echo(stages: Stages, arm: Arm) -> Remedy:
    why = (
        "The device has time to use each read again. A repeat teaches less than a fresh example, "
        "so the saving is only a guess from other models, and may be none."
    )
    what = f"Echo, and give each step's loss to record_losses. Expect a factor near {arm.pace}."
    gains = usual_gain(stages, arm), 1, most_gain(stages, arm)
    return Remedy("echo", what, why, *gains, str(arm))


def of_study(predicted: dict[str, Any], caching: str) -> Remedy:
    """The choice of a study's prediction, against its fastest cell of `none`."""
    cells = {cell["label"]: cell for cell in predicted["cells"]}
    choice, plain, echoing = (cells[predicted[x]] for x in ("choice", "plain", "echoing"))
    low, high = echoing["gain_interval"] or (None, None)
    sure = f"95% interval {low:.2f} to {high:.2f}" if low else "one search, so no interval"
    why = (
        f"In the study, {echoing['label']} would gain {echoing['gain']:.2f} in time over "
        f"{predicted['baseline']} ({sure})"
    )
    why += "." if choice is echoing else ", so echoing is not shown to help."
    gain = plain["seconds"] / choice["seconds"]
    if gain < LEAST_SAVING and choice is not echoing:
        return nothing(why)
    low, high = choice["interval_over_plain"] or (gain, gain)
    if choice is not echoing:
        return Remedy("cache", caching, why, gain, low, high)
    return Remedy("echo", f"Echo with {choice['label']}.", why, gain, low, high, choice["arm"])


def choose(remedies: Sequence[Remedy], otherwise: Remedy) -> Remedy:
    """The one that saves most. Repeats change what is learnt, so echoing must win by a margin."""

    def worth(remedy: Remedy) -> float:
        return remedy.gain / (LEAST_SAVING if remedy.action == "echo" else 1)

    useful = [x for x in remedies if x.gain >= LEAST_SAVING or (x.action == "echo" and x.low > 1)]
    best, *others = sorted(useful, key=worth, reverse=True) or [otherwise]
    if not others:
        return best
    second = {"workers": "Faster reading", "cache": "A cache", "echo": "Echoing"}[others[0].action]
    return replace(best, why=f"{best.why} {second} would save about {1 - 1 / others[0].gain:.0%}.")


def as_document(remedy: Remedy, plain_seconds: float | None) -> dict[str, Any]:
    """The saving as a share of today's time, and in seconds where the time to target is known."""
    shares = [1 - 1 / gain for gain in (remedy.gain, remedy.low, remedy.high)]
    seconds = [plain_seconds and plain_seconds * share for share in shares]
    return {
        "action": remedy.action,
        "what": remedy.what,
        "why": remedy.why,
        "share_saved": shares[0],
        "share_saved_range": shares[1:],
        "seconds_now": plain_seconds,
        "seconds_saved": seconds[0],
        "seconds_saved_range": seconds[1:] if plain_seconds else None,
    }
