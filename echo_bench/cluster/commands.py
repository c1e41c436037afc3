"""Calls to a cluster's own programs, and the scripts that they are handed."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from echo_bench.errors import InputError

_REMEDIES = {
    "gcloud": "Install the Google Cloud CLI",
    "kubectl": "Install it with `gcloud components install kubectl gke-gcloud-auth-plugin`",
    "sky": "Install it with `uv tool install --with pip 'skypilot[gcp]'`",
}
_STANDARD_ERROR = 2


class CommandError(OSError):
    """A cluster's program refused or failed. The message holds its own words."""


@dataclass(frozen=True)
class Command:
    """A program's arguments, which no shell reads. A `slow` one shows its progress."""

    words: Sequence[str]
    slow: bool = False

    def __str__(self) -> str:
        return shlex.join(self.words)

    def run(self, folder: Path | None = None, *, check: bool = True) -> str:
        """Runs the program in `folder`, and returns its standard output."""
        name, *arguments = self.words
        if not (program := shutil.which(name)):
            remedy = _REMEDIES.get(name, "Run this on a login node of the cluster")
            raise InputError(f"{name} is not on the PATH. {remedy}.")
        done = subprocess.run(
            [Path(program).absolute(), *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=_STANDARD_ERROR if self.slow else subprocess.PIPE,
            stderr=None if self.slow else subprocess.PIPE,
            text=True,
            errors="replace",
        )
        if done.returncode and check:
            said = (done.stderr or done.stdout or "").strip().removesuffix(".")
            raise CommandError(f"`{self}` exited with {done.returncode}" + (said and f":\n{said}"))
        return done.stdout or ""


def script(template: str, **variables: str | Sequence[str]) -> str:
    """A file of scripts/, with variables set after its first line.

    Quoted assignments are the only way into a script, so no name or path is ever read as code.
    """
    first, body = (Path(__file__).parent / "scripts" / template).read_text().split("\n", 1)
    assignments = [
        f"{name}={shlex.quote(value) if isinstance(value, str) else f'({shlex.join(value)})'}"
        for name, value in variables.items()
    ]
    return "\n".join([first, *assignments, "", body])
