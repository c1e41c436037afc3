"""What a workload's `data` function returns."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Raise it when the same files come to give other examples. Stored studies then name that cause.
READER_VERSION = "2"
HOLD_OUT_SHARE = 0.1
HOLD_OUT_MOST = 10_000
# With `keep_decoded`, data up to this size stays in memory.
MAX_KEPT_BYTES = 256_000_000


@dataclass(frozen=True)
class Data:
    """The splits of a data set.

    An example is a dict of arrays whose shapes are the same in every example, but for those in
    `max_lengths`; a pair `(x, y)` stands for `{"input": x, "label": y}`. A split is one of:

    - a dict or pair of arrays that hold all examples along their first axis;
    - an indexable source: `len(source)` and `source[i]`, which reads and decodes one example and
      is called from several threads;
    - a restartable iterable of batches, or a function that returns an iterator of batches. If
      that function has a parameter `seed`, it is given one to shuffle each epoch by. If it has
      `skip_batches`, it is to leave out so many at the start, which makes resuming quick.

    Attributes:
        train: The examples to train on.
        validation: The examples that decide the target. Without it, a fixed tenth of `train`
            (at most 10,000 examples) is held out.
        test: Read only by `--confirm-full`, once a rerun is over.
        classes: The name of each label, or their number. The model is given names.
        info: Anything else that the model or the task needs, such as a vocabulary's size.
        notes: Sentences to show the user when a run starts.
        fingerprint: Text that changes when the data does. It is added to what is hashed from the
            splits themselves: all of an array, but only a sample of an indexable source.
        streamed: Where `train` is a local copy: the same examples, fetched from remote storage at
            every read. Timed runs train on these.
        sources: The files that each split, by its name, was read from, to show when a run starts.
        max_lengths: The entries whose first axis varies between examples, each with its greatest
            length. Such an entry is padded with zeros, and the entry `NAME_length` is added.
    """

    train: Any
    validation: Any = None
    test: Any = None
    classes: Sequence[str] = ()
    info: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    fingerprint: str = ""
    streamed: Any = None
    sources: Mapping[str, str] = field(default_factory=dict)
    max_lengths: Mapping[str, int] = field(default_factory=dict)


def hold_out(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the training and validation parts of `count` examples, the same in every run."""
    # RandomState's stream is frozen across NumPy versions; Generator's is not.
    return _cut(np.random.RandomState(0).permutation(count))


def hold_out_by_name(names: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """Like `hold_out`, but by a hash of each name, so adding files moves next to none across."""
    return _cut(_by_hash(names))


def hold_out_groups(names: Sequence[str], most: int = HOLD_OUT_MOST) -> np.ndarray:
    """Whether each example is held out. Those of one name stay together; `most` counts names."""
    distinct = list(dict.fromkeys(names))
    held = {distinct[index] for index in _cut(_by_hash(distinct), most)[1]}
    return np.array([name in held for name in names], bool)


def hold_out_note(held: int, total: int, unit: str = "examples") -> str:
    """The sentence that tells the user about a split that we made."""
    return (
        f"The data has no validation split, so a fixed {held:,} of {total:,} {unit} are held out."
    )


def _by_hash(names: Iterable[str]) -> np.ndarray:
    hashes = [hashlib.sha256(name.encode(errors="replace")).digest()[:8] for name in names]
    return np.argsort(np.frombuffer(b"".join(hashes), ">u8"), kind="stable")


def _cut(order: np.ndarray, most: int = HOLD_OUT_MOST) -> tuple[np.ndarray, np.ndarray]:
    held = min(max(round(len(order) * HOLD_OUT_SHARE), 1), most)
    return np.sort(order[held:]), np.sort(order[:held])
