"""`echo`: the echo stage for anyone's training loop."""

import importlib
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from echo_bench import values
from echo_bench.echoing.adapters.loader import is_instance, is_iterable
from echo_bench.echoing.adapters.structure import LAYOUTS, Structure
from echo_bench.echoing.arm import Arm, Where
from echo_bench.echoing.loop.options import Options
from echo_bench.echoing.loop.stream import EchoStream
from echo_bench.echoing.pace import as_pace
from echo_bench.echoing.policies import POLICIES
from echo_bench.echoing.policy import Policy, name_of
from echo_bench.echoing.spill import spill_folder
from echo_bench.errors import InputError, unknown

_DEFAULT_BUFFER_SIZES = {"example": 10_000, "batch": 1}


def echo(
    batches: Iterable[Any] | Callable[[], Iterable[Any]],
    factor: float | Literal["auto"],
    *,
    level: Literal["example", "batch"] = "example",
    buffer_size: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    spaced: bool = False,
    max_factor: int = 8,
    pace: Sequence[str] = (),
    transform: Callable[[Any], Any] | None = None,
    prefetch: int = 0,
    steps: int | None = None,
    policy: str | Policy | None = None,
    memory: int | str | None = None,
    spill: str | os.PathLike[str] | None = None,
    augment: Callable[[Any], Any] | None = None,
    layout: Literal["examples", "columns", "stacked", "single"] | None = None,
    save_buffer: bool | None = None,
) -> EchoStream:
    """Uses everything in `batches` `factor` times, and reads it once.

    An epoch uses every read of the source, so its last batch may be short.
    The source may reuse its arrays, and each yielded batch is the caller's to keep or change.

    >>> import numpy as np
    >>> stream = echo([np.arange(4), np.arange(4, 8)], 2, buffer_size=4)
    >>> sorted(np.concatenate(list(stream)).tolist())
    [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7]
    >>> stream.fresh_examples, stream.reads
    (8, 8)

    Args:
        batches: A PyTorch DataLoader, or any iterable of arrays or of nested dicts, tuples and
            lists of them. A function that returns one is called for each epoch.
        factor: Uses of each read, at least 1. With 2.5, reads are used 2 and 3 times in turn.
            "auto" reads in a thread, and repeats only when fresh data is not ready.
        level: "example" mixes the copies into new batches; "batch" repeats whole batches.
        buffer_size: The examples (by default 10,000) or batches (by default 1, which does not
            shuffle) in the shuffle buffer that follows the echo.
        batch_size: The size of the yielded batches; by default that of the source's.
        seed: Decides the shuffle.
        spaced: Short for `policy="spaced"`.
        max_factor: Under "auto", the most uses of a read.
        pace: Under "auto", the `pace` of an earlier stream, whose batches then come again.
        transform: `batch -> batch`, applied after the echo. Augment here.
        prefetch: The batches that a thread keeps ready, echoed and transformed.
        steps: The batches of every epoch. The source is started again whenever it ends.
        policy: Which reads make a batch. "fair" repeats from all that it remembers, and has no
            buffer to tune. "shuffle", the default, is the paper's buffer. "spaced" keeps copies a
            whole buffer apart. Or give a `Policy` of your own.
        memory: The most that "fair" or your own policy remembers: a size such as "8GB", or a
            number of examples. By default a machine's ranks share a quarter of its RAM.
        spill: A folder on a local disk to keep the memory in, so that it can exceed the RAM.
            By default a machine's ranks then share half of the free disk.
        augment: `example -> example`, applied to each use before it is collated. It runs in as
            many workers as the DataLoader has, with the random generators seeded.
        layout: What a batch is, where the loader and the data do not tell. "examples" is a list of
            examples. In "columns", each list has one entry for each example. In "stacked", lists
            only group arrays. "single" means that the source gives examples, not batches.
        save_buffer: Whether `state_dict` holds the buffer or the memory. By default it does if the
            source has a state and the job has one rank.
    """
    if level not in _DEFAULT_BUFFER_SIZES:
        raise unknown("level", level, _DEFAULT_BUFFER_SIZES)
    if layout is not None and layout not in LAYOUTS:
        raise unknown("layout", layout, LAYOUTS)
    if not (is_iterable(batches) or callable(batches)):
        raise InputError(f"batches is a {type(batches).__name__}. Give an iterable of batches.")
    if transform is not None and not callable(transform):
        raise InputError(f"transform must be a function of a batch, not {transform!r}.")
    if augment is not None and not callable(augment):
        raise InputError(f"augment must be a function of an example, not {augment!r}.")
    where = Where.BATCH if level == "batch" else Where.BEFORE_AUGMENT
    arm = Arm(where, as_pace(factor, _whole("max_factor", max_factor)), _policy(policy, spaced))
    if not arm.has_buffer and buffer_size is not None:
        name = name_of(arm.policy)
        raise InputError(f"The {name} policy has no buffer. To cap what it keeps, give `memory`.")
    if isinstance(pace, str) or any(
        not arm.pace.follows_timing or set(x) - {"0", "1"} for x in pace
    ):
        raise InputError('pace must be the `pace` of an earlier stream, and the factor "auto".')
    size = _DEFAULT_BUFFER_SIZES[level] if buffer_size is None else buffer_size
    options = Options(
        arm=arm,
        buffer_size=_whole("buffer_size", size),
        batch_size=None if batch_size is None else _whole("batch_size", batch_size),
        seed=_whole("seed", seed, 0),
        pace=tuple(pace),
        transform=transform,
        prefetch=_whole("prefetch", prefetch, 0),
        steps=None if steps is None else _whole("steps", steps),
        memory=None if memory is None else values.memory("memory", memory),
        spill=None if spill is None else spill_folder(spill),
        augment=augment,
        layout=layout,
        save_buffer=save_buffer,
    )
    return _stream(batches, options)


def _stream(batches: Any, options: Options) -> EchoStream:
    """Of the class that the user's trainer accepts. Those modules import their libraries."""
    if _holds_examples(batches, options):
        batches = sys.modules["torch.utils.data"].DataLoader(batches, options.batch_size)
        options = replace(options, layout=None)
    if is_instance(batches, "torch.utils.data", "DataLoader"):
        loaders = importlib.import_module("echo_bench.echoing.trainers.pytorch")
        return loaders.EchoLoader(batches, options, dataset=batches.dataset)
    if hasattr(sys.modules.get("keras.utils"), "PyDataset"):
        keras = importlib.import_module("echo_bench.echoing.trainers.keras")
        return keras.EchoDataset(batches, options)
    return EchoStream(batches, options)


def _holds_examples(source: Any, options: Options) -> bool:
    """Whether it is a data set of PyTorch's whose examples are to be collated."""
    if not is_instance(source, "torch.utils.data", "Dataset"):
        return False
    if options.layout or is_instance(source, "torch.utils.data", "IterableDataset"):
        return options.layout == "single" and options.batch_size is not None
    if Structure().fits(source[0]):
        raise InputError(
            f"An item of this {type(source).__name__} could be an example or a batch. Give a "
            'DataLoader, or add layout="single" for examples or layout="stacked" for batches.'
        )
    if options.batch_size is None:
        raise InputError("A data set has single examples. Give a DataLoader, or a batch_size.")
    return True


def _policy(policy: str | Policy | None, spaced: bool) -> Policy:
    if spaced and policy not in (None, "spaced"):
        raise InputError(f"spaced=True contradicts policy={policy!r}. Leave one out.")
    if isinstance(policy, type) and issubclass(policy, Policy):
        raise InputError(f"policy is a class. Give an instance: {policy.__name__}().")
    if isinstance(policy, Policy):
        return policy
    if not isinstance(name := policy or ("spaced" if spaced else "shuffle"), str):
        raise InputError(f"policy is {policy!r}. Give a name, or an object with `plan(stage)`.")
    if name not in POLICIES:
        raise unknown("policy", name, POLICIES)
    return POLICIES[name]


def _whole(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Real) or value < least or value % 1 != 0:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]
