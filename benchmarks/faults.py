"""Kills workers at random moments, and checks that the winners and gains are an undisturbed run's.

python -m benchmarks.faults [--kills 200]

Three shards run two at a time. Every other kill waits until a file is being written. The study
gives each trial one of two devices, drops trials that are far behind, and has checkpoints of
several parts. Once it is finished, it is checked and begun again. In turn, it streams TFRecord
files and decodes in processes, or keeps its data and so can end looks early.
"""

import argparse
import io
import itertools
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TextIO

from PIL import Image
from sklearn.datasets import load_digits

from echo_bench.cli import app
from echo_bench.report.results import Results
from echo_bench.study.folder import Folder
from tests.record_files import write_split

SHARDS, TRIALS, SEARCHES = 3, 8, 3
SETTINGS = {"target": 0.93, "budget": 16_000, "batch_size": 64, "buffer_size": 256, "width": 1024}
SETTINGS |= {"eval_batch_size": 64, "workers": 2, "shift": 2}
IMPORTED = ["echo_bench.tuning.runner", "echo_bench.api.report", "optax", "sklearn.datasets"]


def write_digits(folder: Path) -> None:
    digits, rows = load_digits(), []
    for pixels, label in zip(digits.images, digits.target, strict=True):
        Image.fromarray((15 * pixels).astype("u1")).save(file := io.BytesIO(), "PNG")
        # The filler makes a file several blocks long.
        rows.append({"image": file.getvalue(), "label": int(label), "filler": bytes(5000)})
    random.Random(0).shuffle(rows)
    write_split(folder, "tfrecord", rows[300:])
    write_split(folder, "tfrecord", rows[:300], 1, "validation")
    (folder / "classes.txt").write_text("\n".join("0123456789"))


def command(folder: Path, *more: str) -> list[str]:
    study = ["fashion_mnist", "--data", str(folder.parent / "data"), "--out", str(folder), "--json"]
    study += ["--arms", "none,before_augment:2", f"--trials={TRIALS}", f"--searches={SEARCHES}"]
    study += [f"--set={name}={value}" for name, value in SETTINGS.items()]
    study += [f"--set=keep_decoded={folder.name.startswith('kept')}"]
    return ["sweep", *study, *more]


def verdict(arguments: list[str]) -> list[Any]:
    program = [sys.executable, "-m", "echo_bench", *arguments]
    summary = json.loads(subprocess.run(program, check=True, capture_output=True).stdout)
    return [
        (cell["gain"], [winner | {"seconds": None} for winner in cell["winners"]])
        for cell in summary["cells"]
    ]


def uses_the_rule(folder: Path) -> bool:
    cells = Results.read(Folder(folder)).cells
    early = all(x.cell.full_looks for x in cells) or not folder.name.startswith("kept")
    return early and all(any(map(x.rule.behind, x.searches)) for x in cells)


def partial_files(folder: Path) -> set[Path]:
    return {
        Path(place, x)
        for place, _, names in os.walk(folder / "cells")
        for x in names
        if x[0] == "."
    }


def work(arguments: list[str], errors: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    os.dup2(errors.fileno(), sys.stderr.fileno())
    app.main(arguments)


def start(arguments: list[str]) -> tuple[BaseProcess, TextIO]:
    """A worker and its standard error. It is forked, so that the imports are made only once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(IMPORTED)
    reader, writer = context.Pipe(duplex=False)
    with reader, writer:
        (worker := context.Process(target=work, args=(arguments, writer))).start()
        return worker, os.fdopen(os.dup(reader.fileno()))


def kill_one(
    worker: BaseProcess, errors: TextIO, folder: Path, delay: float, in_write: bool
) -> bool:
    """Returns whether the worker was still running."""
    with errors:
        # Start-up writes nothing, so the moments are drawn from the time after it.
        next((line for line in errors if line.startswith("Devices")), None)
        time.sleep(delay)
        old = partial_files(folder)
        while in_write and worker.is_alive() and partial_files(folder) <= old:
            pass
        worker.kill()
        worker.join()
        if (code := worker.exitcode or 0) > 0:
            sys.exit(f"A worker failed by itself:\n{errors.read()}")
    return code < 0


def disturb(folder: Path, draw: random.Random, most: int) -> int:
    """Kills workers until the study's first trials are all stored, and returns how many."""
    kills = 0
    while kills < most and len(list(folder.glob("cells/*/*/trial-*"))) < 2 * TRIALS * SEARCHES:
        workers = [
            start(command(folder, f"--shard={shard}/{SHARDS}", "--set=checkpoint_seconds=0"))
            for shard in draw.choices(range(SHARDS), k=min(2, most - kills))
        ]
        kills += sum(
            kill_one(*worker, folder, draw.uniform(0, 3), in_write=(kills + n) % 2 == 0)
            for n, worker in enumerate(workers)
        )
    return kills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    left, draw = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        # Killed workers leave their temporary files behind, so those go here too.
        os.environ |= {"TMPDIR": name, "ECHO_BENCH_CACHE": name, "JAX_NUM_CPU_DEVICES": "2"}
        write_digits(Path(name, "data"))
        calm: dict[str, list[Any]] = {}
        kinds = itertools.cycle(("streamed", "kept"))
        while left:
            if (kind := next(kinds)) not in calm:
                calm[kind] = verdict(command(Path(name, kind)))
                if not uses_the_rule(Path(name, kind)):
                    sys.exit("In some cell no trial was dropped, or no look could end early.")
            rough, expected = Path(name, f"{kind}-{left}"), calm[kind]
            left -= (kills := disturb(rough, draw, left))
            found = verdict(command(rough))
            if found != expected or expected[1][0] is None:
                sys.exit(f"The results differ, or have no gain:\n{expected}\n{found}")
            print(f"After {kills} kills ({kind}), all is as in the undisturbed run.", flush=True)


if __name__ == "__main__":
    main()
