"""Kills workers at random moments, and checks that the winners and gains are an undisturbed run's.

python benchmarks/faults.py [--kills 50]

Three shards run two at a time. Every other kill waits until a file is being written.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SHARDS = 3


def command(folder: Path, searches: int, *more: str) -> list[str]:
    study = ["digits", "--arms", "none,before_augment:2", "--trials", "4", "--set", "target=0.9"]
    study += ["--searches", str(searches), "--out", str(folder), "--json"]
    return [sys.executable, "-m", "echo_bench", "sweep", *study, *more]


def verdict(arguments: list[str]) -> list[Any]:
    summary = json.loads(subprocess.run(arguments, check=True, capture_output=True).stdout)
    return [
        (cell["gain"], [winner | {"seconds": None} for winner in cell["winners"]])
        for cell in summary["cells"]
    ]


def partial_files(folder: Path) -> set[Path]:
    return set(folder.glob("cells/*/*/.*.partial"))


def kill_one(worker: subprocess.Popen[str], folder: Path, delay: float, in_write: bool) -> bool:
    """Returns whether the worker was still running."""
    assert worker.stderr is not None
    # Start-up writes nothing, so the moments are drawn from the time after it.
    next((line for line in worker.stderr if line.startswith("Devices")), None)
    time.sleep(delay)
    old = partial_files(folder)
    while in_write and worker.poll() is None and partial_files(folder) <= old:
        pass
    worker.kill()
    if (code := worker.wait()) > 0:
        sys.exit(f"A worker failed by itself:\n{worker.stderr.read()}")
    return code < 0


def disturb(folder: Path, searches: int, kills: int) -> None:
    draw, done = random.Random(0), 0
    while done < kills:
        workers = [
            subprocess.Popen(
                command(
                    folder,
                    searches,
                    "--shard",
                    f"{shard}/{SHARDS}",
                    "--set",
                    "checkpoint_seconds=0",
                ),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            for shard in draw.choices(range(SHARDS), k=min(2, kills - done))
        ]
        hits = sum(
            kill_one(worker, folder, draw.uniform(0, 1.5), in_write=(done + n) % 2 == 0)
            for n, worker in enumerate(workers)
        )
        done += hits
        if not hits and len(list(folder.glob("cells/*/*/trial-*"))) >= 8 * searches:
            sys.exit(f"The study finished after only {done} kills. Raise --searches.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--searches", type=int, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        calm, rough = Path(name) / "calm", Path(name) / "rough"
        # Killed workers leave their temporary files behind, so those go here too.
        os.environ |= {"TMPDIR": name, "JAX_COMPILATION_CACHE_DIR": f"{name}/compiled"}
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        expected = verdict(command(calm, arguments.searches))
        disturb(rough, arguments.searches, arguments.kills)
        left = {
            kind: len(list(rough.glob(f"cells/*/*/{kind}-*"))) for kind in ("trial", "checkpoint")
        }
        print(f"{arguments.kills} kills, {len(partial_files(rough))} in a write; stored: {left}")
        found = verdict(command(rough, arguments.searches))
    if found != expected or expected[1][0] is None:
        sys.exit(f"The results differ, or have no gain:\n{expected}\n{found}")
    print(f"Winners and gains equal the undisturbed run's (gain {found[1][0]:.3f}).")


if __name__ == "__main__":
    main()
