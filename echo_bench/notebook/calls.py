"""The commands as Python calls, with their settings as keywords."""

import io
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

from echo_bench.api import profile as profiling
from echo_bench.api import sweep as sweeping
from echo_bench.api import target as targeting
from echo_bench.api import train as training
from echo_bench.api import trained
from echo_bench.api.running import Run
from echo_bench.cli.profile import print_profile
from echo_bench.cli.target import print_target
from echo_bench.config.request import Source, resolve
from echo_bench.errors import InputError
from echo_bench.notebook.progress import shown
from echo_bench.report.frames import LoadedStudy, load
from echo_bench.tuning.callbacks import Callback
from echo_bench.tuning.worker import Stopped
from echo_bench.workload import Workload

Folder = str | os.PathLike[str]
Name = Folder | Workload
_STARTING = "Loading the data and compiling"


class Answer(dict[str, Any]):
    """What the command prints with `--json`. It shows as what the command prints without."""

    def __init__(self, document: Mapping[str, Any], show: Callable[[Any], None]) -> None:
        super().__init__(document)
        with redirect_stdout(io.StringIO()) as text:
            show(self)
        self._text = text.getvalue().strip()

    def __repr__(self) -> str:
        return self._text


def sweep(
    name: Name,
    *,
    out: Folder,
    from_: Folder | None = None,
    max_hours: float | None = None,
    shard: str | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> LoadedStudy:
    """Runs what `echo-bench sweep` would, writes the report, and returns `load(out)`.

    The same call resumes or extends the study. Ctrl-C and SIGTERM first save a checkpoint, and
    then do what they would have done.

    Args:
        name: A `Workload`, a built-in workload or study, or the path of a .py file.
        out: The folder that holds the study.
        from_: Another study, whose unchanged cells are taken over.
        max_hours: Stop, and return what there is, once the study has used this many
            accelerator-hours.
        shard: Such as "0/4": do that part of the work, as the first of four workers.
        callback: It is called with each evaluation of each trial.
        **settings: What `--set` takes, such as `arms=["none", "batch:2"]`, `trials=8`,
            `data="photos"` or `grid={"batch_size": [32, 128]}`.
    """
    flags = {"from_": from_, "max_hours": max_hours, "shard": shard, "callback": callback}
    call = _Call("sweep", name, out, flags, settings)
    with call.running() as run:
        if report := sweeping.sweep(call.source, call.changes, run):
            return LoadedStudy(report.studies[0])
    return load(out)


def train(
    name: Name,
    *,
    out: Folder,
    arm: Any = None,
    max_hours: float | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> LoadedStudy:
    """Runs one timed trial of `arm`, by default "none". The other arguments are `sweep`'s."""
    flags = {"arm": arm, "max_hours": max_hours, "callback": callback}
    call = _Call("train", name, out, flags, settings)
    with call.running() as run:
        training.train(call.source, call.flags.get("arm", "none"), call.changes, run)
    return load(out)


def target(
    name: Name,
    *,
    out: Folder,
    share: float | None = None,
    max_hours: float | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Answer:
    """Proposes a target that every rerun met within `share` (0.75) of the budget.

    It is the result's "target". The other arguments are those of `sweep`.
    """
    flags = {"share": share, "max_hours": max_hours, "callback": callback}
    call, document = _Call("target", name, out, flags, settings), None
    with call.running() as run:
        part = call.flags.get("share", targeting.SHARE)
        document = targeting.target(call.source, call.changes, part, run)
    return Answer(document, print_target) if document else Answer({"target": None}, print)


def profile(
    name: Name,
    *,
    out: Folder = "runs/profile",
    step_time: float | None = None,
    study: Folder | None = None,
    pilot: bool | None = None,
    loaders: bool | None = None,
    seconds: float | None = None,
    **settings: Any,
) -> Answer:
    """Measures where the time goes, and says whether and how to echo.

    The keywords are the flags and the settings of `echo-bench profile`.
    """
    flags = {"step_time": step_time, "study": study, "loaders": loaders, "seconds": seconds}
    call = _Call("profile", name, out, flags | {"pilot": pilot}, settings)
    flag = call.flags.get
    with call.running("Measuring", f"{call.out}/pilot") as run:
        how = flag("step_time"), flag("seconds", 2), flag("study"), flag("loaders", False)
        found = profiling.profile(
            call.source, call.changes, call.out, *how, run if flag("pilot") else None
        )
        return Answer(found, print_profile)
    raise KeyboardInterrupt


def load_model(
    name: Name, out: Folder, cell: str | None = None, search: int | None = None, **settings: Any
) -> trained.TrainedModel:
    """A winner's model, with the weights that it won with. If they were not kept, it trains again.

    Args:
        name: The study's workload, as `sweep` took it.
        out: The folder that holds the study.
        cell: An arm or a cell's label, if the study has several.
        search: Which search's winner; by default the best of them.
        **settings: What is not where it was, such as `data`, or an optimizer's object.
    """
    return trained.load_model(_source(name), os.fspath(out), cell, search, _plain(settings))


class _Call:
    """A call's arguments, as the api takes them."""

    def __init__(
        self, command: str, name: Name, out: Folder, flags: dict[str, Any], settings: dict[str, Any]
    ) -> None:
        self.source, self.out, self.changes = _source(name), os.fspath(out), _plain(settings)
        flags = {key: value for key, value in flags.items() if value is not None}
        # A workload's option or hyperparameter of the same name goes first.
        loader = "step_time" in flags and isinstance(self.source, str) and ":" in self.source
        for key in set(flags) & set(
            resolve(self.source).config.shared if flags and not loader else ()
        ):
            self.changes[key] = _plain(flags.pop(key))
        self._callbacks = [flags.pop("callback")] if "callback" in flags else []
        if not all(map(callable, self._callbacks)):
            raise InputError("callback cannot be called. Give a function of one evaluation.")
        self._shard, self.flags = str(flags.pop("shard", "0/1")), _plain(flags)
        given = {"out": self.out, **self.flags, **self.changes}
        arguments = [_written(self.source), *(f"{key}={_written(x)}" for key, x in given.items())]
        self._text = f"echo_bench.{command}({', '.join(arguments)})"

    @contextmanager
    def running(self, doing: str = _STARTING, out: str | None = None) -> Iterator[Run]:
        try:
            with shown(doing) as observer:
                yield Run(
                    out or self.out,
                    self._text,
                    max_hours=self.flags.get("max_hours"),
                    shard=self._shard,
                    earlier=self.flags.get("from_"),
                    observer=observer,
                    callbacks=self._callbacks,
                )
        except Stopped as stop:
            signal.raise_signal(signal.SIGINT if stop.reason == "interrupted" else signal.SIGTERM)


def _source(name: Name) -> Source:
    if not isinstance(name, Workload | str | os.PathLike):
        raise InputError(
            f"The workload is a {type(name).__name__}. Give an echo_bench.Workload, a built-in "
            "name or the path of a .py file."
        )
    return name if isinstance(name, Workload) else os.fspath(name)


def _plain(value: Any) -> Any:
    """Paths, tuples and NumPy's values as the text, lists and numbers that a study can store."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _written(value: Any) -> str:
    """A plain value as Python, and an object as its name in angle brackets."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_written(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, str | int | float | None):
        return repr(value)
    return f"<{getattr(value, 'name', type(value).__name__)}>"
