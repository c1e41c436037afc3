"""Compares loaders: start-up time and examples a second, with and without the model's step.

One thing changes at a time: the workers, the batch size, filtering by class, or the storage.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from echo_bench import machine
from echo_bench.data.splits import Indexed, Split, as_split
from echo_bench.errors import InputError
from echo_bench.profiling import peers
from echo_bench.profiling.own_loader import LoaderSubject
from echo_bench.profiling.stages import Sizes, seconds_per_example
from echo_bench.profiling.subjects import WorkloadSubject, sizes_of
from echo_bench.training import devices


@dataclass(frozen=True)
class Case:
    workers: int | None
    batch_size: int
    storage: str = "local"
    classes: str = "all"


Starts = Iterator[tuple[str, Case, Callable[[], Sizes]]]


def compare(subject: WorkloadSubject | LoaderSubject, seconds: float) -> list[dict[str, Any]]:
    """A row for each loader in each case."""
    starts = _of_workload(subject) if isinstance(subject, WorkloadSubject) else _of_loader(subject)
    step_at, rows = cache(subject.step_at), []
    for name, case, start in starts:
        step = step_at(case.batch_size)
        step()
        began = time.perf_counter()
        with closing(start()) as sizes:
            next(sizes)
            start_up = time.perf_counter() - began
            alone = seconds_per_example(sizes, seconds)
            stepping = seconds_per_example(sizes, seconds, step)
        rates = {"examples_a_second": 1 / alone, "with_step": 1 / stepping}
        rows.append({"loader": name, **asdict(case), "start_up_seconds": start_up, **rates})
    return rows


def _of_workload(subject: WorkloadSubject) -> Starts:
    data, pipeline = subject.workload.data(subject.cell.settings.named), subject.trainer.pipeline
    storages = {"remote": data.streamed} if data.streamed else {}
    # Data that is read in place has no local copy.
    storages |= {} if data.train.in_place else {"local": data.train}
    return _over_cases(storages, _labels(data.train), pipeline.workers, pipeline.batch_size)


def _of_loader(subject: LoaderSubject) -> Starts:
    start, workers = subject.sizes, subject.workers_parameter
    usual = Case(getattr(subject.loader, "num_workers", None), subject.batch_size, "its own")
    yield subject.name, usual, start
    for count in _worker_counts(machine.cores()) if workers else ():
        case = replace(usual, workers=count)
        yield subject.name, case, partial(start, **{workers or "": count})
    for size in _other_sizes(subject.batch_size) if "batch_size" in subject.parameters else ():
        case = replace(usual, batch_size=size)
        yield subject.name, case, partial(start, batch_size=size)
    if split := _examples(subject.loader):
        cores = machine.threads()
        yield from _over_cases({"its own": split}, _labels(split), cores, subject.batch_size)


def _examples(loader: Any) -> Split | None:
    """The data set behind a DataLoader, which other loaders can then read too."""
    try:
        split = as_split(getattr(loader, "dataset", None))
        return split if split.size and split.sample else None
    except InputError:
        return None


def _over_cases(
    storages: dict[str, Split], labels: np.ndarray | None, workers: int, batch_size: int
) -> Starts:
    usual = Case(workers, batch_size, next(iter(storages)))
    changes: list[dict[str, Any]] = [
        *({"workers": count} for count in _worker_counts(workers)),
        *({"batch_size": size} for size in _other_sizes(batch_size)),
        *([{"classes": "half"}] if labels is not None else []),
        *({"storage": storage} for storage in storages),
    ]
    loaders = peers.installed()

    def start(loader: peers.Loader, case: Case) -> Sizes:
        source: Any = storages[case.storage]
        if labels is not None and case.classes == "half":
            kept = np.flatnonzero(labels <= np.median(np.unique(labels)))
            source = source.subset(kept)
        return sizes_of(loader(source, case.batch_size, case.workers or 0))

    for case in dict.fromkeys([usual, *(replace(usual, **each) for each in changes)]):
        # The others need to reach examples by index.
        indexed = isinstance(storages[case.storage], Indexed)
        for name, loader in list(loaders.items())[: None if indexed else 1]:
            yield name, case, partial(start, loader, case)


def _worker_counts(usual: int) -> list[int]:
    return sorted({0, max(usual // 2, 1), usual, min(4 * max(usual, 1), 64)})


def _other_sizes(batch_size: int) -> list[int]:
    sizes = (batch_size // 4, batch_size // 2)
    return [size for size in sizes if size and size % devices.count() == 0]


def _labels(split: Split) -> np.ndarray | None:
    """Each example's class, where that is known without reading the examples."""
    if not isinstance(split, Indexed):
        return None
    # torchvision's data sets have `targets`, and so have our images.
    labels: Any = (
        split.labels()
        if split.rows is not None
        else getattr(split.source, "targets", split.labels())
    )
    return np.asarray(labels) if np.ndim(labels) == 1 else None
