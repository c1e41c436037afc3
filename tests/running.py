"""Runs the command line, inside the test's process or in a new one."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from echo_bench.cli.app import main

BLOBS = Path(__file__).with_name("blobs.py")


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.code == 0, self.stderr
        return json.loads(self.stdout, parse_constant=pytest.fail)


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return Run(stop.value.code or 0, out.getvalue(), err.getvalue())


def start(*arguments, devices=1, **variables):
    """Starts the command in a process of its own, with this many CPU devices."""
    return subprocess.Popen(
        [sys.executable, "-m", "echo_bench", *map(str, arguments)],
        env={
            **os.environ,
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            **variables,
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=300):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return Run(process.returncode, stdout, stderr)


def sets(**settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def verdict(summary):
    """What must not depend on how a study was run: each cell's winners and gain."""
    return [
        (cell["label"], cell["gain"], [winner | {"seconds": None} for winner in cell["winners"]])
        for cell in summary["cells"]
    ]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
