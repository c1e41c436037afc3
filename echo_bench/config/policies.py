"""Finds the policies in the user's own files."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench import user_code
from echo_bench.echoing.arm import Arm, policy_path
from echo_bench.echoing.paced import PacedPlan
from echo_bench.echoing.policy import Policy, PolicyFile
from echo_bench.errors import InputError

# Each file's name, and its path.
Files = Mapping[str, str]
_REHEARSED_BATCHES = 32


def locate(arm: Any, folder: Path | None) -> Files:
    """The file that an arm names, if it names one. It is looked for in `folder` first."""
    if not (text := policy_path(str(arm))):
        return {}
    path = folder / text if folder and (folder / text).is_file() else Path(text).expanduser()
    if not path.is_file():
        raise InputError(f"There is no policy file at {text}. Check the path.")
    return {path.name: str(path.resolve())}


def path_of(arm: Arm, files: Files) -> Path | None:
    if not isinstance(arm.policy, PolicyFile):
        return None
    if not (path := Path(files[arm.policy.name])).is_file():
        raise InputError(f"The policy {path.name} is no longer at {path}. Give its path again.")
    return path


def loaded(arm: Arm, files: Files) -> Arm:
    """The arm with the policy that its file assigns, if it names one."""
    if not (isinstance(arm.policy, PolicyFile) and (path := path_of(arm, files))):
        return arm
    policy = getattr(user_code.load_module(path), "policy", None)
    if isinstance(policy, type) or not isinstance(policy, Policy):
        raise InputError(
            f"{path} defines no policy. Add `policy = MyPolicy()`, whose class has `plan(stage)`."
        )
    return replace(arm, policy=replace(arm.policy, loaded=policy))


def rehearse(arm: Arm, files: Files, memory: int, batch_size: int) -> None:
    """Runs a file's first batches twice, so that its mistakes show before anything is stored."""
    if not (path := path_of(arm, files)):
        return

    def first_moves() -> list[list[list[int]]]:
        plan = arm.plan(arm.pace.start("100" * _REHEARSED_BATCHES), memory, batch_size, 0)
        assert isinstance(plan, PacedPlan)
        moves = []
        for move in itertools.islice(plan, _REHEARSED_BATCHES):
            moves.append([move.fill.tolist(), move.rows.tolist()])
            if plan.policy.needs_losses:
                plan.policy.record_losses(1 + np.sin(move.reads, dtype=np.float32) / 2)
                plan.get_state()
        return moves

    try:
        repeats = first_moves() == first_moves()
    except InputError:
        raise
    except Exception as error:
        raise user_code.blame(error, path, "`plan`") from error
    if not repeats:
        raise InputError(
            f"The policy {path.name} breaks a rule: a plan depends on `stage` alone. Two runs gave "
            "different batches. Draw from `numpy.random.default_rng(stage.seed)`."
        )
