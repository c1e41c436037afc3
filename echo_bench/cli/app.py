"""The `echo-bench` command."""

import copy
import io
import logging
import os
import pkgutil
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from importlib import metadata
from typing import Any, NoReturn

import typer

from echo_bench import options
from echo_bench.api.answer import Signalled
from echo_bench.cli import launch
from echo_bench.cli.parsing import add_command, options_of
from echo_bench.cli.terminal import follow, note, print_answer, progress_shown, stdout_reserved
from echo_bench.credentials import HIDDEN, is_credential, redacted
from echo_bench.errors import InputError, OutOfMemory, RunFailed
from echo_bench.storage.files import collector_paused

# Each command's function in api/. It is imported when it runs, so that `--help` answers at once.
_COMMANDS: dict[type[options.Command], str] = {
    options.Demo: "sweep:sweep",
    options.List: "planning:listing",
    options.Check: "check:check",
    options.Train: "sweep:train",
    options.Sweep: "sweep:sweep",
    options.Status: "status:show",
    options.Report: "report:report",
    options.Prepare: "planning:prepare",
    options.Profile: "profile:profile",
    options.Target: "sweep:target",
    options.Score: "report:score",
    options.Replay: "trained:replay",
}
# 75 is the code that sysexits.h gives to "try again later".
_STOPS = {
    signal.SIGINT: ("Interrupted. Nothing is lost: the same command goes on from here.", 130),
    signal.SIGTERM: ("Stopped by SIGTERM. The same command goes on from here.", 75),
}
_LIGHT = (
    "The light install has only `echo` and the profile of your own loader. For the rest, run this "
    "in your clone of echo-bench: pip install ."
)
_written = ContextVar("written", default="")

app = typer.Typer(
    help="Measure whether data echoing helps your training, where, and by how much.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _add(command: type[options.Command], function: str) -> None:
    def run(as_json: options.Json = False, **given: Any) -> None:
        flags = options.SettingFlags(**{key: given.pop(key) for key in command.setting_flags})
        with stdout_reserved(), progress_shown(command.waiting) as show:
            asked = command(
                changes=flags.changes(), written=_written.get(), show_progress=show, **given
            )
            with collector_paused():
                answer_to = pkgutil.resolve_name(f"echo_bench.api.{function}")
            answer = answer_to(asked)
        if isinstance(answer, Iterator):
            follow(answer, as_json)
        elif answer is not None:
            print_answer(answer, as_json)
            raise typer.Exit(int(answer.failed))

    offered = [*options_of(command), *options.declared(run)]
    add_command(app, command.__name__.lower(), run, offered, command.__doc__)


for _command, _function in _COMMANDS.items():
    _add(_command, _function)
app.add_typer(launch.app, name="launch")


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redacted(super().format(record))


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 2 on bad input, and with 1 when a run fails."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # XLA's C++ logs are noise beside the line that names the devices.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on standard error, a character that the terminal lacks is spelt by its code.
        sys.stdout.reconfigure(errors="backslashreplace")
    library = logging.getLogger("echo_bench")
    # Python's handler of last resort follows `sys.stderr`, which a progress bar replaces.
    handler = copy.copy(logging.lastResort or logging.StreamHandler())
    handler.level, handler.formatter = logging.INFO, _Redacting()
    library.handlers, library.propagate = [handler], False
    library.setLevel(logging.INFO)
    words = shlex.join(["echo-bench", *map(_without_credential, arguments)])
    # All the workers of a study store the same command.
    _written.set(re.sub(r" --shard[ =]\d+/\d+", "", words))
    try:
        app(arguments, prog_name="echo-bench")
    except Signalled as stop:
        _exit(*_STOPS[stop.args[0]], alone=False)
    except RunFailed as error:
        _exit(f"Error: {error}", 1, alone=False)
    except InputError as error:
        _exit(f"Error: {error}", 2)
    except ModuleNotFoundError as error:
        if not metadata.version("echo-bench").endswith("+light"):
            _exit(traceback.format_exc(), 1)
        _exit(f"Error: {error}. {_LIGHT}", 2)
    except OutOfMemory as error:
        _exit(f"Error: {error}", 1)
    except OSError as error:
        _exit(f"Error: {error}. Finished trials are kept: mend this and run the command again.", 1)
    except Exception:
        _exit(traceback.format_exc(), 1)


def _without_credential(word: str) -> str:
    """Here its end is known, even if it holds spaces or quotes."""
    match = re.match(r"(?:--set=)?\s*([\w.-]+)\s*=", word)
    return match[0] + HIDDEN if match and is_credential(match[1]) else word


def _exit(message: str, code: int, *, alone: bool = True) -> NoReturn:
    note(message)
    if alone and (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        # At a normal exit JAX waits for the other hosts, which may be waiting for this one.
        os._exit(code)
    sys.exit(code)
