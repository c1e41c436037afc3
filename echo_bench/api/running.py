"""What `sweep`, `train` and `target` share: a runner that stops cleanly on a signal."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from echo_bench import values
from echo_bench.config.request import Changes, Source, resolve
from echo_bench.errors import RunFailed, how_to_install
from echo_bench.loggers.tensorboard import TensorBoard
from echo_bench.loggers.wandb import WeightsAndBiases
from echo_bench.report.results import Results
from echo_bench.report.tables import plural
from echo_bench.settings import Execution
from echo_bench.study.folder import Folder
from echo_bench.training import devices, hosts
from echo_bench.tuning import sharing
from echo_bench.tuning.callbacks import Callback, Callbacks
from echo_bench.tuning.observer import Observer
from echo_bench.tuning.runner import Runner
from echo_bench.tuning.worker import Shard, Stopped

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """Where and how a study is run, apart from its settings. The flags of `sweep` say the rest.

    Attributes:
        command: How the user asked for it, which is stored with the study.
        earlier: The study that `--from` names.
    """

    out: str
    command: str = ""
    distributed: bool = False
    max_hours: float | str | None = None
    shard: str = "0/1"
    earlier: str | None = None
    observer: Observer = field(default_factory=Observer)
    callbacks: Sequence[Callback] = ()


@contextmanager
def running(name: Source, changes: Changes, run: Run) -> Iterator[Runner]:
    """A runner that is ready. SIGTERM and Ctrl-C make it save a checkpoint and raise `Stopped`."""
    shard, earlier = Shard.parse(run.shard), Folder(run.earlier) if run.earlier else None
    hours = values.optional(values.positive)("--max-hours", run.max_hours)
    if run.distributed:
        hosts.connect()
    if extra := devices.idle_accelerator():
        _log.warning(
            "Warning: this machine has an accelerator, but JAX fell back to the CPU. %s",
            how_to_install(extra),
        )
    # This comes after `connect`, in which JAX takes SIGTERM for itself.
    folder = Folder(run.out)
    with _handling(signal.SIGTERM, _stop_now), sharing.compilation_cache(folder):
        request = resolve(name, changes)
        callbacks = [*run.callbacks, *_loggers(request.config.execution)]
        runner = Runner(request, folder, shard, hours, earlier, run.command)
    runner.callbacks = Callbacks([] if hosts.index() else callbacks)
    _log.info("Devices: %s", devices.describe())
    for sentence in runner.workload.notes:
        _log.warning(sentence)
    if damaged := len(runner.folder.damaged):
        _log.warning("%s cannot be read, and will run again.", plural(damaged, "stored trial"))
    run.observer.started(runner.study, runner.searches)

    def interrupt() -> None:
        _log.warning("Saving a checkpoint. Press Ctrl-C again to quit without one.")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        runner.worker.request_stop("interrupted")

    try:
        with (
            closing(runner.callbacks),
            _handling(signal.SIGTERM, lambda: runner.worker.request_stop("preempted")),
            _handling(signal.SIGINT, interrupt),
        ):
            yield runner
    except Stopped as stop:
        if stop.reason != "limit":
            raise
        _log.warning("Stopped at the spending limit. A higher --max-hours goes on from here.")
    if failures := runner.failures:
        raise RunFailed(
            f"{plural(len(failures), 'trial')} failed. The same command runs them again. "
            f"The first one's error:\n{failures[0].error}"
        )


def stored_results(run: Run) -> Results | None:
    """The study as it is now. Of several hosts only the first gets it, as only it reads `out`."""
    return None if hosts.index() else Results.read(Folder(run.out))


def _loggers(execution: Execution) -> Iterator[Callback]:
    for logger, place in (
        (TensorBoard, execution.tensorboard),
        (WeightsAndBiases, execution.wandb),
    ):
        if place:
            yield logger(place)


def _stop_now() -> None:
    raise Stopped("preempted")


@contextmanager
def _handling(number: int, handle: Callable[[], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, lambda *_: handle())
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if before is None else before)
