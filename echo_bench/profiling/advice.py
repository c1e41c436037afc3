"""What the stages' times say: whether to echo, where, and by how much."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from echo_bench.echoing.arm import SHUFFLE, Arm, Where
from echo_bench.echoing.pace import as_pace
from echo_bench.echoing.policies import POLICIES
from echo_bench.echoing.policy import PolicyFile, name_of
from echo_bench.profiling.stages import HOST_STAGES, Stages

if TYPE_CHECKING:
    from echo_bench.study.records import Cell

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
PLACES: tuple[Where, ...] = (Where.BEFORE_AUGMENT, Where.AFTER_AUGMENT, Where.BATCH)


def advise(stages: Stages) -> dict[str, Any]:
    """`most_saved` is the ratio of times if a repeat is worth as much as a fresh example."""
    times = {name: x for name, x in asdict(stages).items() if name not in ("batch_size", "on_cpu")}
    plain = stages.step_seconds(Where.NONE, 1)
    least = {place: stages.step_seconds(place, math.inf) for place in PLACES}
    good = max(_WORTH_A_LATER_PLACE * min(least.values()), plain / _AMPLE_SAVING)
    latest = next(i for i, x in enumerate(PLACES) if least[x] <= good)
    arms = [_arm(stages, x) for x in PLACES[: latest + 1] if plain / least[x] >= LEAST_SAVING]
    arm = max(arms, key=lambda arm: usual_gain(stages, arm), default=None)
    slowest = max(HOST_STAGES, key=lambda name: times[name] or 0)
    starved = plain > stages.downstream or max(stages.batch, stages.transfer) > stages.device
    return {
        "batch_size": stages.batch_size,
        "seconds": times,
        "bottleneck": slowest if starved else "step",
        "idle_share": 1 - stages.device / plain,
        "R": (stages.source + stages.host_augment) / stages.downstream,
        "arm": arm and str(arm),
        "most_saved": most_gain(stages, arm) if arm else 1.0,
    }


def most_gain(stages: Stages, arm: Arm) -> float:
    plain = stages.step_seconds(Where.NONE, 1)
    return plain / stages.step_seconds(arm.where, float(arm.pace.factor))


def usual_gain(stages: Stages, arm: Arm) -> float:
    """The gain in time if repeats are worth what they were in other studies."""
    return most_gain(stages, arm) * float(arm.pace.factor) ** (_USUAL_POWER[arm.where] - 1)


def _arm(stages: Stages, place: Where) -> Arm:
    """With the factor that is expected to save most."""
    factors = [1.25, *(halves / 2 for halves in range(3, 2 * _MOST_FACTOR + 1))]
    policy = POLICIES["fair" if place.augments_each_use else "shuffle"]
    arms = (Arm(place, as_pace(factor), policy) for factor in factors)
    return max(arms, key=lambda arm: usual_gain(stages, arm))


def echo_call(source: str, cell: "Cell | None") -> str:
    """The stage for the user's own loop: the default, or that of a cell which a study measured."""
    if not cell:
        return f"echo_bench.echo({source})"
    arm, settings = cell.echo, cell.settings
    timed, policy = arm.pace.follows_timing, arm.policy
    buffer_size = settings.batch_buffer_size if arm.where.whole_batches else settings.buffer_size
    words = [source, '"auto"' if timed else str(arm.pace)]
    words.append('level="batch"' if arm.where.whole_batches else 'level="example"')
    if isinstance(policy, PolicyFile):
        words.append(f"policy={policy.name.removesuffix('.py')}.policy")
    elif policy is not SHUFFLE:
        words.append(f'policy="{name_of(policy)}"')
    if arm.sized_by == "buffer_size" and buffer_size > 1:
        words.append(f"buffer_size={buffer_size}")
    return f"echo_bench.echo({', '.join(words)})"
