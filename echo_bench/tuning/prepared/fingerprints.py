"""What tells whether a cell still has the code, the data and the computation that it had."""

from dataclasses import replace
from functools import partial

from echo_bench.config import algorithms, policies
from echo_bench.config.request import Request
from echo_bench.data.batch import Batch
from echo_bench.data.dataset import READER_VERSION
from echo_bench.data.given import describe
from echo_bench.echoing.buffer import row_bytes
from echo_bench.settings import Settings
from echo_bench.study.records import Cell, Computation, Point
from echo_bench.training import tracing
from echo_bench.tuning.environment import tracer
from echo_bench.tuning.prepared.parts import Parts
from echo_bench.values import examples_in
from echo_bench.workload import Workload

_TRACED = ("batch_size", "microbatch_size", "precision", "optimizer", "schedule")
_UNREPEATABLE = (
    "Warning: the training data differs from one reading to the next, so searches are not paired, "
    "and a change of data goes unnoticed. Shuffle by the `seed` that a split's function is given, "
    "and move random transforms into `augment`, or before_augment repeats them as they are."
)
_UNTRACEABLE = (
    "Warning: the model cannot take a whole batch on one device, so a change of a file that it "
    "reads goes unnoticed."
)
_RANDOM_MODEL = (
    "Warning: the model or the task draws random numbers outside JAX. They are drawn once, so all "
    "steps and seeds share them, the next run has others, and a change of the model goes "
    "unnoticed. Draw from `rngs` or `key`."
)


def with_hashes(request: Request, parts: Parts, cell: Cell) -> Cell:
    """The cell with the hashes of today's code and data, and with the data's sizes."""

    def compute() -> dict[str, str]:
        data = parts.data(cell.settings.named)
        with parts.reading():
            hashes = (data.train.fingerprint(), data.validation.fingerprint(), data.fingerprint)
        if not data.train.repeatable:
            parts.notes[_UNREPEATABLE] = None
        read = {"data": "-".join(filter(None, hashes)), "reader": READER_VERSION}
        read |= {"examples": data.train.of_lists} if data.train.of_lists else {}
        return request.fingerprints() | read

    found = parts.once(["fingerprints"], cell.settings.named, compute)
    found = found | policies.fingerprints(cell.echo, request.config.files)
    train = parts.data(cell.settings.named).train
    size = row_bytes(train.sample.values())
    return replace(
        cell,
        settings=replace(cell.settings, memory=examples_in(cell.settings.memory, size)),
        fingerprints=found | algorithms.fingerprints(cell.settings, request.config.files),
        train_examples=train.size,
        example_bytes=size,
        data_notes=describe(parts.data(cell.settings.named)),
    )


def computations(
    workload: Workload, parts: Parts, cell: Cell, sample: Batch
) -> dict[str, Computation]:
    """What a cell's trials compute, if that can be told. It is the same for every arm."""
    digest = tracing.Digest()
    for settings, values in parts.covering(cell):
        key = ["trace", *map(settings.as_dict().get, [*_TRACED, *workload.options()]), *values]
        traced = parts.once(key, settings.named, partial(_trace, parts, settings, values, sample))
        if traced is None:
            return {}
        digest.add([traced, sorted(values.items())])
    return {tracer(): digest.result()}


def _trace(parts: Parts, settings: Settings, values: Point, sample: Batch) -> Computation | None:
    learner, augment = partial(parts.learner, settings, values), parts.bound("augment", settings)
    validation = parts.data(settings.named).validation.sample
    try:
        traced = tracing.of_learning(learner, augment, sample, validation)
    except Exception:
        # Compiling reports a mistake, and then no note is shown.
        parts.notes[_UNTRACEABLE] = None
        return None
    if traced is None:
        parts.notes[_RANDOM_MODEL] = None
    return traced
