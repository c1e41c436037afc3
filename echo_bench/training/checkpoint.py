"""Turns a cohort into a checkpoint and back. One host's state serves all."""

import copy
import io
import json
import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict

import jax
import numpy as np

from echo_bench.data.splits import Marks
from echo_bench.study.checkpoints import Checkpoint, Checkpoints, Contents
from echo_bench.training import devices, hosts
from echo_bench.training.clock import Clock
from echo_bench.training.cohort import Cohort, RunningTrial

_SAVED = ("curve", "losses", "loss_limit")
_PLANS, _MARKS, _LAYOUT = "plans.npz", "marks.json", "layout.json"
_NOT_SAVED = (
    "Warning: no checkpoint was written, since the submission's state holds objects of its own or "
    "has changed its form. After a stop, the trial goes on from an earlier one, or from its start."
)
_log = logging.getLogger(__name__)


class Saver:
    """Writes one cohort's checkpoints while it trains on. All hosts must make the same calls.

    Attributes:
        seconds: How long the last write took, on the first host.
    """

    def __init__(self, store: Checkpoints, name: str) -> None:
        self._store, self._name, self.seconds = store, name, 0.0
        self._thread = ThreadPoolExecutor(1, "echo-bench checkpoint")
        self._writing: Future[None] | None = None
        self._states: dict[int, list[np.ndarray]] = {}

    def find_memory(self, cohort: Cohort) -> None:
        """Touches the first copy's memory beside training. That takes longer than the copy."""
        if devices.platform() != "cpu" or hosts.index():
            return
        leaves = {i: x.program.saved(x.state) or [] for i, x in cohort.trials.items()}
        kinds = {i: [(x.shape, x.dtype) for x in each] for i, each in leaves.items()}

        def touch() -> None:
            self._states = {i: [np.ones(*x) for x in each] for i, each in kinds.items()}

        self._writing = self._thread.submit(touch)

    def save(self, cohort: Cohort, done: set[int]) -> None:
        """Waits only for the arrays to reach the host, and for any write before this one.

        Other checkpoints then go, if their trials are all in this one or `done`.
        """
        self.wait()
        pace, marks = cohort.pace_records(), hosts.gather(cohort.trainer.train.marks.copy())
        guards = hosts.joined([x.guard.get_state() for x in cohort.paces.values() if x.guard])
        plans = hosts.joined([plan.get_state() for plan in cohort.learning_plans])
        if hosts.index():
            return
        leaves = {i: x.program.saved(x.state) for i, x in cohort.trials.items()}
        if any(each is None for each in leaves.values()):
            _log.warning(_NOT_SAVED)
            return
        trials = {str(i): {k: getattr(x, k) for k in _SAVED} for i, x in cohort.trials.items()}
        clock = asdict(cohort.clock)
        checkpoint = Checkpoint(self._name, cohort.step, clock, cohort.size, trials, pace, guards)
        checkpoint, plans = copy.deepcopy((checkpoint, plans))
        states = self._states = devices.to_host(leaves, self._states)

        def write() -> None:
            start = time.monotonic()
            others = {_MARKS: json.dumps(marks).encode(), _PLANS: _pack_plain(plans)}
            contents = _as_bytes(states) | {name: memoryview(x) for name, x in others.items()}
            self._store.write(checkpoint, contents)
            self._store.remove_covered(done | checkpoint.indices, self._name)
            self.seconds = time.monotonic() - start

        self._writing = self._thread.submit(write)

    def wait(self) -> None:
        """Returns once the last checkpoint is stored, or raises its error."""
        writing, self._writing = self._writing, None
        hosts.on_first(lambda: writing and writing.result())

    def close(self) -> None:
        self._thread.shutdown()


def restore(store: Checkpoints, name: str, cohort: Cohort) -> None:
    """Moves a started cohort to where the checkpoint is.

    Another worker may have replaced the checkpoint since the cohort's trials were chosen. Those
    that it no longer holds leave the cohort. If it holds none, or is lost, nothing changes.
    """
    states: dict[int, list[np.ndarray]] = {}
    marks: list[Marks] = []
    plans: list[dict[str, object]] = []

    def read(checkpoint: Checkpoint, contents: Contents) -> None:
        for index in checkpoint.indices & cohort.trials.keys():
            trial = cohort.trials[index]
            states[index] = _from_bytes(contents, index, trial.program.saved(trial.state) or [])
        marks.extend(json.loads(bytes(contents.get(_MARKS, b"[]"))))
        plans.extend(_unpack_plain(contents[_PLANS]) or () if _PLANS in contents else ())

    checkpoint = hosts.on_first(store.read, name, read)
    if checkpoint is None or checkpoint.indices.isdisjoint(cohort.trials):
        return
    cohort.trials = {i: trial for i, trial in cohort.trials.items() if i in checkpoint.indices}
    for index, trial in cohort.trials.items():
        state = trial.program.restored(trial.state, hosts.on_first(states.pop, index))
        saved = checkpoint.trials[str(index)]
        cohort.trials[index] = RunningTrial(trial.program, trial.hparams, state, **saved)
    cohort.step, cohort.size = checkpoint.step, checkpoint.cohort_size
    cohort.clock = Clock(**checkpoint.clock)
    # A trial that is trained again has its whole pace already.
    if not any(pace.record for pace in cohort.paces.values()):
        cohort.paces = cohort.trainer.pipeline.paces(checkpoint.pace)
    for shard, pace in cohort.paces.items():
        if pace.guard and checkpoint.guards:
            pace.guard.set_state(checkpoint.guards[shard])
    cohort.saved_plans = hosts.on_first(plans.copy)
    for of_host in hosts.on_first(marks.copy):
        cohort.trainer.train.add_marks(of_host)


def _as_bytes(states: Mapping[int, list[np.ndarray]]) -> dict[str, memoryview]:
    layout = {i: [(x.dtype.name, x.shape) for x in leaves] for i, leaves in states.items()}
    return {_LAYOUT: memoryview(json.dumps(layout).encode())} | {
        f"{index}/{number}": np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data
        for index, leaves in states.items()
        for number, leaf in enumerate(leaves)
    }


def _from_bytes(contents: Contents, index: int, like: list[jax.Array]) -> list[np.ndarray]:
    pairs = zip(json.loads(bytes(contents[_LAYOUT]))[str(index)], like, strict=True)
    if any(x.size and stored != [x.dtype.name, list(x.shape)] for stored, x in pairs):
        raise ValueError("its arrays have other shapes or types than the model's")
    return [
        np.frombuffer(contents[f"{index}/{number}"], leaf.dtype).reshape(leaf.shape).copy()
        for number, leaf in enumerate(like)
    ]


def _pack_plain(value: object) -> bytes:
    """Lists and dicts of numbers, text and arrays. Unlike a pickle, it runs no code when read."""
    arrays, file = [], io.BytesIO()

    def numbered(array: np.ndarray | np.generic) -> dict[str, str]:
        arrays.append(array)
        return {"numpy array": f"arr_{len(arrays) - 1}"}

    document = json.dumps(value, default=numbered)
    np.savez(file, *arrays, document=document)
    return file.getvalue()


def _unpack_plain(content: memoryview) -> list[dict[str, object]] | None:
    with np.load(io.BytesIO(content)) as stored:

        def array(node: dict[str, str]) -> object:
            return stored[node["numpy array"]][()] if "numpy array" in node else node

        return json.loads(stored["document"].item(), object_hook=array)
