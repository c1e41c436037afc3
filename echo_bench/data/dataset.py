"""What a workload's `data` function returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# Raise it when the same files come to give other examples. Stored studies then name that cause.
READER_VERSION = "3"
# With `keep_decoded`, data up to this size stays in memory.
MAX_KEPT_BYTES = 256_000_000


@dataclass(frozen=True)
class Data:
    """The splits of a data set.

    An example is a dict of arrays whose shapes are the same in every example, but for those in
    `max_lengths`; a pair `(x, y)` stands for `{"input": x, "label": y}`. A split is one of:

    - a dict or pair of arrays that hold all examples along their first axis. Those that are
      not in memory, as with HDF5 or Zarr, are read as needed;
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
            splits themselves: all that is in memory, but only a sample of anything else.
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
