"""A user's own loader, timed against the step time that they state. It needs no JAX."""

import importlib.util
import inspect
import random
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from echo_bench import user_code
from echo_bench.echoing.batches import as_array, size_of
from echo_bench.echoing.call import echo
from echo_bench.echoing.options import Options
from echo_bench.echoing.pace import MAX_FACTOR
from echo_bench.echoing.source import END, Source, count, is_iterable
from echo_bench.errors import InputError, unknown
from echo_bench.profiling.remedies import in_memory, more_workers
from echo_bench.profiling.stages import Sizes, Stages, seconds_per_call, seconds_per_example

if TYPE_CHECKING:
    from echo_bench.study.records import Cell


class LoaderSubject:
    """`module:function` or `file.py:function`, where the function returns the batches.

    Attributes:
        source: What the recommended call gives to `echo`.
    """

    most_epochs = None

    def __init__(self, name: str, step_seconds: float) -> None:
        self.name = name
        self._step_seconds = step_seconds
        self._function, self._file = _find_function(name)
        self.parameters = inspect.signature(self._function).parameters
        self.loader = self.make()
        self._one_pass = isinstance(self.loader, Iterator)
        self.source = name.rpartition(":")[2] if self._one_pass else "loader"
        self._batches = self._sized(self.loader)
        self._first, self.batch_size = next(self._batches)
        self.notes = [
            "If the loader augments, its repeats are identical, which helps less. Move the "
            "augmentation into echo's `augment` or `transform`, or into the step."
        ]
        self._has_jax = importlib.util.find_spec("jax")
        self.workers_name = "workers" if "workers" in self.parameters else "num_workers"
        self.devices = "this machine"
        if self._has_jax:
            self.devices = importlib.import_module("echo_bench.training.devices").describe()

    def make(self, **options: int | None) -> Iterable[object]:
        with self._blaming(self.name):
            loader = self._function(**options)
        if not is_iterable(loader):
            raise InputError(f"{self.name} returned a {type(loader).__name__}. Return the batches.")
        return loader

    def sizes(self, **options: int | None) -> Sizes:
        """Those of the batches of a new loader."""
        return (size for _, size in self._sized(self.make(**options), **options))

    def measure(self, seconds: float) -> Stages:
        with closing(self._batches):
            read = self.batch_size * seconds_per_example((x for _, x in self._batches), seconds)
        batching = self._batching_seconds(seconds / 2)
        sending = self._sending_seconds(seconds / 4) if self._has_jax else 0.0
        return Stages(self.batch_size, read, None, 0.0, batching, sending, 0.0, self._step_seconds)

    def device_seconds(self, cell: "Cell", seconds: float) -> tuple[float, float]:
        """No augmentation, and the given step in proportion to the cell's batch."""
        return 0, self._step_seconds * cell.settings.batch_size / self.batch_size

    def step_at(self, batch_size: int) -> Callable[[], object]:
        """A pause that stands for the step, in proportion to the batch."""
        return lambda: time.sleep(self._step_seconds * batch_size / self.batch_size)

    def with_more_workers(self) -> Iterator[tuple[str, Callable[[], Sizes]]]:
        if (name := self.workers_name) in self.parameters:
            usual = getattr(self.loader, "num_workers", self.parameters[name].default)
            for more in more_workers(usual if isinstance(usual, int) else 0):
                yield f"Read with {name}={more}.", partial(self.sizes, **{name: more})

    def reader(self) -> Callable[[], object]:
        """What reads a little more in this thread, at each call."""
        examples: Any = getattr(self.loader, "dataset", None)
        if getattr(self.loader, "num_workers", 0) and hasattr(examples, "__len__"):
            return lambda: examples[random.randrange(len(examples))]
        return partial(next, self.sizes())

    def how_to_cache(self) -> str | None:
        size = (count(self.loader) or 0) * size_of(self._first)
        return in_memory(size, "before any augmentation")

    def _sized(
        self, loader: object, **options: int | None
    ) -> Generator[tuple[object, int], None, None]:
        """Each batch with its size, epoch after epoch."""
        while True:
            source, any_batch = Source(loader, Options()), False
            with self._blaming("The loader"):
                source.start(None)
                while (batch := source.read()[0]) is not END:
                    if size := source.loader.structure.length(batch):
                        any_batch = True
                        yield batch, size
            if not any_batch:
                raise InputError(f"{self.name} gives no batches. Check its data.")
            loader = self.make(**options) if isinstance(loader, Iterator) else loader

    def _batching_seconds(self, seconds: float) -> float:
        """What a repeat takes under the recommended call."""
        with echo(self.make if self._one_pass else self.loader, MAX_FACTOR) as stream:
            next(stream)
            return seconds_per_call(partial(next, stream), seconds / 2)

    def _sending_seconds(self, seconds: float) -> float:
        import jax

        arrays = [as_array(x) for x in jax.tree.leaves(self._first) if hasattr(x, "dtype")]
        numbers = [x for x in arrays if x.dtype.kind in "biuf"]
        return seconds_per_call(lambda: jax.block_until_ready(jax.device_put(numbers)), seconds)

    @contextmanager
    def _blaming(self, what: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise user_code.blame(error, self._file, what) from error


def _find_function(name: str) -> tuple[Callable[..., Iterable[object]], Path]:
    where, _, attribute = name.rpartition(":")
    file = Path(where if where.endswith(".py") else f"{where.replace('.', '/')}.py").expanduser()
    if file.is_file():
        sys.path.append(str(Path.cwd()))
        module = user_code.load_module(file := file.resolve())
    else:
        try:
            module = importlib.import_module(where)
        except (ImportError, ValueError, TypeError) as error:
            raise InputError(f"Cannot import {where}: {error}. Check the name.") from error
        file = Path(module.__file__ or where)
    if not callable(function := getattr(module, attribute, None)):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise unknown("function", attribute, functions, where)
    return function, file
