"""Runs the command line, inside the test's process or in a new one."""

import io
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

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


def run(*arguments, figures=False):
    """Drawing takes longer than a test's training, so it happens only with `figures`."""
    out, err = io.StringIO(), io.StringIO()
    drawing = (
        nullcontext()
        if figures
        else mock.patch("echo_bench.report.figures.drawing.kinds", return_value={})
    )
    with drawing, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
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


def blobs_with(folder, *replacements, head=""):
    """Writes the workload of blobs.py with pairs of old and new text, and returns its path."""
    text = BLOBS.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    (folder / "mine.py").write_text(f"{head}\n{text}")
    return folder / "mine.py"


def verdict(summary):
    """What must not depend on how a study was run: each cell's winners and gain."""
    return [
        (cell["label"], cell["gain"], [winner | {"seconds": None} for winner in cell["winners"]])
        for cell in summary["cells"]
    ]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def start_hosts(count, *arguments, devices=1):
    """Starts one worker that spans `count` processes, which talk over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {"ECHO_BENCH_COORDINATOR": address, "ECHO_BENCH_PROCESSES": str(count)}
    return [
        start(*arguments, "--distributed", devices=devices, ECHO_BENCH_PROCESS_ID=str(i), **shared)
        for i in range(count)
    ]


def wait_for(folder, pattern, *processes, count=1):
    """Returns once `count` files match. Fails if a process ends first."""
    while len(list(Path(folder).glob(pattern))) < count:
        for process in processes:
            assert process.poll() is None, finish(process).stderr
        time.sleep(0.002)


def curves(folder):
    """Every trial's curve, without what depends on timing."""
    found = {}
    for path in Path(folder).glob("cells/*/*/trial-*.json"):
        curve = json.loads(path.read_text())["curve"]
        found[path.relative_to(folder)] = {k: x for k, x in curve.items() if "seconds" not in k}
    return found
