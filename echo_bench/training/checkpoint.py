"""Turns a cohort into a checkpoint and back. One host's copy of the state serves all."""

from collections.abc import Collection
from pathlib import Path

from echo_bench.study.checkpoints import Checkpoint, Checkpoints
from echo_bench.training import arrays, devices, hosts
from echo_bench.training.clock import Clock
from echo_bench.training.cohort import Cohort, Member

_SAVED = ("curve", "losses", "loss_limit")


def save(store: Checkpoints, name: str, cohort: Cohort, cohort_size: int) -> None:
    members, clock = cohort.members, cohort.clock
    trials = {str(i): {key: getattr(each, key) for key in _SAVED} for i, each in members.items()}
    checkpoint = Checkpoint(
        name, cohort.step, clock.readings(), cohort_size, trials, cohort.whole_pace()
    )

    def save_states(folder: Path) -> None:
        for index, member in members.items():
            arrays.save_leaves(folder / str(index), member.state)

    hosts.on_first(store.write, checkpoint, save_states)


def restore(store: Checkpoints, name: str, cohort: Cohort) -> Checkpoint | None:
    """Moves a new cohort to where the checkpoint is. Leaves it alone if that cannot be read."""
    indices: Collection[int] = list(cohort.members)
    leaves = {}

    def read() -> Checkpoint | None:
        found = store.read(
            name, lambda at: {i: arrays.restore_leaves(at / str(i)) for i in indices}
        )
        leaves.update(found[1] if found else {})
        return found[0] if found else None

    if (checkpoint := hosts.on_first(read)) is None:
        return None
    for index, member in cohort.members.items():
        state = arrays.rebuild(hosts.on_first(leaves.get, index) or [], member.state)
        saved = checkpoint.trials[str(index)]
        cohort.members[index] = Member(member.program, devices.replicate(state), **saved)
    cohort.step = checkpoint.step
    cohort.repeat(checkpoint.pace)
    cohort.clock = Clock(**checkpoint.clock)
    return checkpoint


def save_weights(store: Checkpoints, index: int, member: Member) -> None:
    weights = {"params": member.state.params, "state": member.state.model}
    hosts.on_first(store.write_weights, index, lambda folder: arrays.save(folder, weights))
