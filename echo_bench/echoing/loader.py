"""What `echo` needs to know of an iterable of batches. Subclasses know more of some libraries'."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

from echo_bench.echoing import generators
from echo_bench.echoing.copying import unpack
from echo_bench.echoing.options import Options
from echo_bench.echoing.structure import Structure, packed
from echo_bench.errors import InputError

# Grain's names, then those of PyTorch's StatefulDataLoader and of Hugging Face's streams.
_STATE_METHODS = (("get_state", "set_state"), ("state_dict", "load_state_dict"))
# Packed examples, and the seed for their random choices.
Task = tuple[list[Any], list[int]]


@dataclass(frozen=True)
class Collation:
    """Makes a batch of packed examples, in this process or in a worker."""

    collate: Callable[[list[Any]], Any]
    augment: Callable[[Any], Any] | None

    def __call__(self, task: Task) -> Any:
        examples = map(unpack, task[0])
        with generators.seeded(task[1]):
            return self.collate(list(map(self.augment, examples) if self.augment else examples))


class Loader:
    """Any iterable.

    Attributes:
        drop_last: Whether a short batch is left out.
        shuffles: Whether it is known to have another order in each pass.
        seeds_itself: Whether its state differs between processes even before its first pass.
        owns_batches: Whether each batch is known to be new, and to belong to whoever takes it.
        repeats_order: Whether a pass can be had again without a state.
        order: What decided the order of this pass, for `go_to`.
        augments: Whether it was seen to draw random numbers as it made a batch.
        in_any_thread: Whether a thread may read it beside the step.
        workers: The processes that collate after the echo.
    """

    drop_last = seeds_itself = owns_batches = augments = False
    in_any_thread = True
    order: Any = None
    workers = 0

    def __init__(self, batches: Any, options: Options) -> None:
        self.batches, self._options = batches, options
        self.shuffles = getattr(batches, "shuffle", False) is True
        self.repeats_order = isinstance(batches, list | tuple)
        size = getattr(batches, "batch_size", None)
        self.structure = Structure(options.layout, size if isinstance(size, int) else None)
        unbatched = options.layout == "single" and not options.batch_size
        self.collation = Collation(itemgetter(0) if unbatched else list, options.augment)

    def go_to(self, index: int, order: Any) -> int:
        """Readies the next pass, and says how many of its first `index` batches it leaves out."""
        return 0

    def start(self) -> Iterator[Any]:
        """A pass. Its items go through `as_batch`."""
        if is_instance(self.batches, "keras.utils", "PyDataset"):
            self.batches.on_epoch_begin()
        return iter(self.batches)

    def watch(self) -> None:
        """Nothing else runs during the next read, so that can show whether it `augments`."""

    def end(self) -> None:
        """Follows each pass, whole or not."""
        if is_instance(self.batches, "keras.utils", "PyDataset"):
            self.batches.on_epoch_end()
        # Until told otherwise, Hugging Face's streams start every pass at a restored position.
        for each in (self.batches, getattr(self.batches, "dataset", None)):
            if is_instance(each, "datasets", "IterableDataset"):
                each.load_state_dict(None)  # type: ignore[union-attr]

    def as_batch(self, item: Any) -> Any:
        if self._options.layout == "single":
            return packed([item])
        if not self._options.augment:
            return item
        if self.structure.way(item) is None and isinstance(item, list | tuple):
            return packed(item)
        raise InputError(
            "augment takes single examples, and the source's batches are collated. Give a "
            "DataLoader with a batch size, or lists of examples. Or augment whole batches, with "
            "transform."
        )

    def collate_in_workers(self, tasks: Iterator[Task], seed: list[int]) -> Iterator[Any]:
        raise NotImplementedError("It has no workers.")

    def deliver(self, batch: Any) -> Any:
        """What the loader does to a batch after collating it."""
        return batch

    @property
    def epoch(self) -> int | None:
        """The last number that `set_epoch` was given, by anyone."""
        numbers = (getattr(each, "epoch", None) for each in self._with_set_epoch())
        return next((x for x in numbers if isinstance(x, int)), None)

    @property
    def numbers_passes(self) -> bool:
        """Whether passes that start within an epoch need `set_epoch`, though nobody called it."""
        return False

    def set_epoch(self, number: int) -> None:
        for each in self._with_set_epoch():
            each.set_epoch(number)

    def _with_set_epoch(self) -> list[Any]:
        return [self.batches] if hasattr(self.batches, "set_epoch") else []

    @property
    def has_state(self) -> bool:
        """Whether it has one itself, as opposed to its iterators."""
        return has_state(self.batches)

    @property
    def carries_state(self) -> bool:
        """Whether one pass may decide the next, as a generator that shuffles does."""
        return self.has_state and not is_instance(self.batches, "datasets", "IterableDataset")

    def get_state(self) -> Any:
        return state_method(self.batches, 0)()

    def set_state(self, state: Any) -> None:
        state_method(self.batches, 1)(state)

    def count_batches(self) -> int | None:
        """The batches in a pass, if that is known without reading."""
        return count(self.batches)

    def count_examples(self) -> tuple[int, int] | None:
        """The examples in a pass and in its first batch, if that is known without a pass."""
        batches = self.batches
        if self._options.layout == "single":
            return (total, 1) if (total := count(batches)) else None
        if isinstance(batches, list | tuple):
            filled = list(filter(self.structure.length, batches))
            sizes = list(map(self.structure.counter(filled[0]), filled)) if filled else []
            return sum(sizes), next(iter(sizes), 1)
        return self._count_by_index

    @cached_property
    def _count_by_index(self) -> tuple[int, int] | None:
        """In these, only the last batch may be short."""
        batches, kinds = self.batches, (("grain", "MapDataset"), ("keras.utils", "PyDataset"))
        if not (any(is_instance(batches, *kind) for kind in kinds) and (total := count(batches))):
            return None
        first, last = batches[0], batches[total - 1]
        if first is None or last is None:
            return None
        size = self.structure.length(first)
        return (total - 1) * size + self.structure.length(last), size


def is_instance(thing: Any, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, nothing is of its classes."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def is_iterable(batches: Any) -> bool:
    return isinstance(batches, Iterable) or hasattr(batches, "__getitem__")


def count(items: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):
        # Grain's endless data sets have the largest length that there is.
        return len(items) % sys.maxsize or None if isinstance(items, Sized) else None
    return None


def has_state(holder: Any) -> bool:
    return any(all(hasattr(holder, name) for name in pair) for pair in _STATE_METHODS)


def state_method(holder: Any, which: int) -> Any:
    """0 saves, and 1 restores."""
    return next(getattr(holder, x[which]) for x in _STATE_METHODS if hasattr(holder, x[which]))
