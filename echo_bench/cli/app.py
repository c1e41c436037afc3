"""The `echo-bench` command.

Commands import the library inside their bodies, so that `--help` answers at once.
"""

import copy
import io
import logging
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import NoReturn

import typer

from echo_bench.cli import (
    check,
    launch,
    listing,
    prepare,
    profile,
    replay,
    report,
    score,
    status,
    sweep,
    target,
    train,
)
from echo_bench.cli.options import Command
from echo_bench.errors import InputError, OutOfMemory

_LIGHT = (
    "The light install has only `echo` and the profile of your own loader. For the rest, run this "
    "in your clone of echo-bench: pip install ."
)

app = typer.Typer(
    help="Measure whether data echoing helps your training, where, and by how much.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": sweep.demo,
    "list": listing.listing,
    "check": check.check,
    "train": train.train,
    "sweep": sweep.sweep,
    "status": status.status,
    "report": report.report,
    "prepare": prepare.prepare,
    "profile": profile.profile,
    "target": target.target,
    "score": score.score,
    "replay": replay.replay,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=Command)(_command)
app.add_typer(launch.app, name="launch")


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
    handler.setLevel(logging.INFO)
    library.handlers, library.propagate = [handler], False
    library.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="echo-bench", obj=arguments)
    except InputError as error:
        _fail(f"Error: {error}", 2)
    except ModuleNotFoundError as error:
        if not metadata.version("echo-bench").endswith("+light"):
            _fail(traceback.format_exc(), 1)
        _fail(f"Error: {error}. {_LIGHT}", 2)
    except OutOfMemory as error:
        _fail(f"Error: {error}", 1)
    except OSError as error:
        _fail(f"Error: {error}. Finished trials are kept: mend this and run the command again.", 1)
    except Exception:
        _fail(traceback.format_exc(), 1)


def _fail(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        # At a normal exit JAX waits for the other hosts, which may be waiting for this one.
        os._exit(code)
    sys.exit(code)
