"""The seconds to target of a finished study's cells, at the stages' measured times."""

from collections.abc import Callable
from dataclasses import replace

from echo_bench.echoing.arm import SHUFFLE
from echo_bench.echoing.policy import PolicyFile, name_of
from echo_bench.profiling.remedies import LEAST_SAVING, Remedy, nothing
from echo_bench.profiling.stages import Stages
from echo_bench.report.predicted_time import Prediction, Speeds
from echo_bench.report.results import Results
from echo_bench.study.records import Cell


def predict(
    results: Results,
    stages: Stages,
    device_seconds: Callable[[Cell], tuple[float, float]],
    in_training: Callable[[Cell], tuple[float, float]] | None = None,
) -> Prediction:
    """`in_training` gives a step's seconds and reads in a short run, where the stages compete."""
    devices: dict[str, tuple[float, float]] = {}
    speeds: dict[str, Speeds] = {}
    for result in (x for x in results.cells if x.complete):
        if (group := results.group(result, but="buffer_size")) not in devices:
            devices[group] = device_seconds(result.cell)
        own = stages.at_batch_size(result.cell.settings.batch_size)
        own = replace(own, read=0, decode=0, augment=devices[group][0], step=devices[group][1])
        read = stages.source / stages.batch_size
        step, slowing = own.step_seconds(result.arm.where, result.factor), 1.0
        if in_training:
            seconds, reads = in_training(result.cell)
            slowing = seconds / max(reads * read, step)
        speeds[result.cell.name] = Speeds(slowing * read, slowing * step)
    return Prediction.of(results, lambda result: speeds[result.cell.name])


def remedy_of(results: Results, predicted: Prediction, caching: str) -> Remedy:
    """The choice of a study's prediction, against its fastest cell of `none`."""
    named = predicted.choice, predicted.plain, predicted.echoing
    choice, plain, echoing = (predicted.cell(label or "") for label in named)
    low, high = echoing.gain.interval or (None, None)
    sure = f"95% interval {low:.2f} to {high:.2f}" if low else "one search, so no interval"
    why = (
        f"In the study, {echoing.label} would gain {echoing.gain.value:.2f} in time over "
        f"{predicted.baseline} ({sure})"
    )
    gain = plain.time / choice.time if plain.time and choice.time else 1
    low, high = choice.interval_over_plain or (gain, gain)
    if choice is not echoing:
        why += ", so echoing is not shown to help."
        return (
            Remedy("cache", caching, why, gain, low, high) if gain >= LEAST_SAVING else nothing(why)
        )
    cell = next(x.cell for x in results.cells if x.label == choice.label)
    what = f"Echo with {choice.label}."
    return Remedy("echo", what, f"{why}.", gain, low, high, cell.arm, _echo_arguments(cell))


def _echo_arguments(cell: Cell) -> list[str]:
    """What makes the same stage in the user's own loop."""
    arm, settings, policy = cell.echo, cell.settings, cell.echo.policy
    buffer_size = settings.batch_buffer_size if arm.where.whole_batches else settings.buffer_size
    words = ['"auto"' if arm.pace.follows_timing else str(arm.pace)]
    words.append('level="batch"' if arm.where.whole_batches else 'level="example"')
    if isinstance(policy, PolicyFile):
        words.append(f"policy={policy.name.removesuffix('.py')}.policy")
    elif policy is not SHUFFLE:
        words.append(f'policy="{name_of(policy)}"')
    if arm.sized_by == "buffer_size" and buffer_size > 1:
        words.append(f"buffer_size={buffer_size}")
    return words
