"""Holds a policy to the protocol's rules, and keeps the records that it leaves to us."""

import copy
from typing import Any

import numpy as np

from echo_bench.echoing.plan import NO_ROWS, Move
from echo_bench.echoing.policy import Policy, Stage, name_of, needs_losses
from echo_bench.errors import InputError

_PLAIN = (bool, int, float, str, type(None), np.generic)
_RULES = {
    "iterator": "`plan` returns an iterator that never ends",
    "pair": "each item is `(fill, rows)`, two flat sequences of integers",
    "fresh": "`fill` has one row for each of the `stage.fresh` new reads, and no row twice",
    "size": "`rows` has `stage.batch_size` entries",
    "range": "rows are numbered from 0 to `stage.memory` - 1",
    "filled": "a batch uses only rows that have been filled",
    "state": (
        "a policy that needs losses returns an object with `__next__`, whose attributes are the "
        "stage, numbers, text, numeric arrays, NumPy generators, or lists and dicts of these, "
        "so that it can be checkpointed"
    ),
}


class CheckedMoves:
    """The moves of one run of a policy. One that gives whole `Move`s keeps its own records.

    Attributes:
        read_in_row: 1 more than the number of the read in each row, or 0 while it is empty.
        rows_in_use: No row from this one on has been filled.
    """

    def __init__(self, moves: Any, policy: Policy, stage: Stage) -> None:
        self._name, self._stage, self.needs_losses = name_of(policy), stage, needs_losses(policy)
        # These take memory only as rows are filled.
        self.read_in_row = np.zeros(stage.memory, np.int64)
        self._uses = np.zeros(stage.memory, np.int32)
        self._records: list[np.ndarray] = [self.read_in_row, self._uses, stage.losses]
        self.rows_in_use = self._taken = 0
        self._unscored = NO_ROWS
        self._plan = moves
        self._require(hasattr(moves, "__next__"), "iterator")
        if self.needs_losses:
            self._own_state()

    def move(self, size: int) -> Move:
        """The next move. If `size` is less than a batch, it loses repeats before new reads."""
        if len(self._unscored):
            raise InputError(
                f"The policy {self._name} needs losses. After each step, call "
                "`stream.record_losses(losses)` with one for each example of the batch."
            )
        item = next(self._plan, None)
        move = item if isinstance(item, Move) else self._checked(item)
        self._taken += len(move.fill)
        if size < len(move.rows):
            kept = np.argsort(move.uses > 0, kind="stable")[:size]
            move = Move(move.fill, move.rows[kept], move.reads[kept], move.uses[kept])
        if self.needs_losses:
            self._stage.losses[move.fill], self._unscored = np.nan, move.rows
        return move

    def record_losses(self, losses: np.ndarray) -> None:
        """One for each row of the last move."""
        if losses.shape != self._unscored.shape or not len(losses):
            raise InputError(
                f"There are losses of shape {losses.shape}, and {len(self._unscored)} rows wait "
                "for one. Give one loss for each example of the last batch, once, and no mean."
            )
        self._stage.losses[self._unscored], self._unscored = losses, NO_ROWS

    def skip_losses(self) -> None:
        """The last move was not trained on."""
        self._unscored = NO_ROWS

    def get_state(self) -> dict[str, Any]:
        return {
            "records": [x[: self.rows_in_use].copy() for x in self._records],
            "unscored": self._unscored,
            "own": self._own_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for record, saved in zip(self._records, state["records"], strict=True):
            record[: len(saved)], self.rows_in_use = saved, len(saved)
        self._taken = int(self.read_in_row[: self.rows_in_use].max(initial=0))
        self._unscored = state["unscored"]
        vars(self._plan).update(_restored(state["own"]))

    def _checked(self, item: Any) -> Move:
        stage = self._stage
        self._require(item is not None, "iterator")
        self._require(isinstance(item, tuple | list) and len(item) == 2, "pair", repr(item)[:60])
        fill, rows = map(self._as_rows, item)
        found = f"{len(np.unique(fill))} different rows in {len(fill)}, for {stage.fresh} reads"
        self._require(len(np.unique(fill)) == len(fill) == stage.fresh, "fresh", found)
        self._require(len(rows) == stage.batch_size, "size", f"{len(rows)}, not {stage.batch_size}")
        self.read_in_row[fill], self._uses[fill] = self._taken + 1 + np.arange(len(fill)), 0
        self.rows_in_use = max(self.rows_in_use, int(fill.max(initial=-1)) + 1)
        reads = self.read_in_row[rows] - 1
        self._require(reads.min() >= 0, "filled", f"row {rows[reads.argmin()]}")
        # Copies within one batch are different uses too.
        order = np.argsort(rows, kind="stable")
        uses = self._uses[rows].astype(np.int64)
        uses[order] += np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        np.add.at(self._uses, rows, 1)
        return Move(fill, rows, reads, uses)

    def _as_rows(self, given: Any) -> np.ndarray:
        try:
            rows = np.asarray(given)
        except ValueError:
            rows = np.asarray(None)
        whole = rows.ndim == 1 and (rows.dtype.kind in "iu" or not len(rows))
        self._require(whole, "pair", f"{rows.dtype} of shape {rows.shape}")
        outside = rows[(rows < 0) | (rows >= self._stage.memory)]
        self._require(not len(outside), "range", f"{outside[:1].tolist()} of {self._stage.memory}")
        return rows.astype(np.int64)

    def _own_state(self) -> dict[str, Any]:
        self._require(hasattr(self._plan, "__dict__"), "state", f"a {type(self._plan).__name__}")
        ours = (self._stage, self._stage.losses)
        own = {k: x for k, x in vars(self._plan).items() if not any(x is each for each in ours)}
        return self._saved(own)

    def _saved(self, value: Any) -> Any:
        if isinstance(value, np.random.Generator):
            return {"numpy generator": self._saved(value.bit_generator.state)}
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return {key: self._saved(x) for key, x in value.items()}
        if type(value) is list:
            return list(map(self._saved, value))
        numeric = isinstance(value, np.ndarray) and value.dtype != object
        self._require(numeric or isinstance(value, _PLAIN), "state", f"a {type(value).__name__}")
        return copy.copy(value)

    def _require(self, holds: object, rule: str, found: str = "") -> None:
        if not holds:
            gave = f" It gave {found}." if found else ""
            raise InputError(f"The policy {self._name} breaks a rule: {_RULES[rule]}.{gave}")


def _restored(value: Any) -> Any:
    if isinstance(value, dict) and (state := value.get("numpy generator")):
        bits = getattr(np.random, state["bit_generator"])()
        bits.state = state
        return np.random.Generator(bits)
    if isinstance(value, dict):
        return {key: _restored(x) for key, x in value.items()}
    return list(map(_restored, value)) if isinstance(value, list) else copy.copy(value)
