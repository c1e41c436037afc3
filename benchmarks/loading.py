"""Times loading each kind of data and its first batch, in this checkout and in another.

    python -m benchmarks.loading OTHER_CHECKOUT [KIND ...]

The data is made up, at a usual size and at ten times that. Each time is the least of a few new
processes, first with an empty cache and then with the cache that this filled. The clock starts once
JAX is imported.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from PIL import Image

from tests import coco_files, record_files, texts

_PROGRAM = """
import json, resource, runpy, sys, time
import flax.nnx, grain, numpy, optax, psutil, scipy.sparse
start, before = time.perf_counter(), psutil.Process().memory_info().rss
from echo_bench import Data, Workload, catalog
from echo_bench.data.splits import Reading
if sys.argv[1] == "own":
    arrays = lambda path: Data((numpy.load(path + "/x.npy"), numpy.load(path + "/y.npy")))
    workload = Workload(data=arrays, model=lambda data: None, budget=1)
else:
    workload = runpy.run_path(catalog.WORKLOADS.entries()[sys.argv[1]])["workload"]
data = workload.load_data(sys.argv[2], {})
data.train.fingerprint(), data.validation.fingerprint(), next(data.train.stream(Reading(0, 32)))
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([time.perf_counter() - start, peak - before]))
"""
_RANDOM = np.random.default_rng(0)


def _jpegs(count: int, size: tuple[int, int]) -> Iterator[bytes]:
    for _ in range(count):
        small = Image.fromarray(_RANDOM.integers(256, size=(12, 16, 3), dtype=np.uint8))
        small.resize(size).save(content := io.BytesIO(), "JPEG")
        yield content.getvalue()


def _photos(folder: Path, count: int) -> None:
    for number, content in enumerate(_jpegs(count, (170, 128))):
        (folder / str(number % 5)).mkdir(exist_ok=True)
        (folder / f"{number % 5}/{number}.jpg").write_bytes(content)


def _records(folder: Path, count: int) -> None:
    rows = [{"image": x, "label": n % 5} for n, x in enumerate(_jpegs(count, (170, 128)))]
    record_files.write_split(folder, "tfrecord", rows)
    (folder / "classes.txt").write_text("a\nb\nc\nd\ne")


def _arrays(folder: Path, count: int) -> None:
    np.save(folder / "x.npy", _RANDOM.integers(256, size=(count, 28, 28), dtype=np.uint8))
    np.save(folder / "y.npy", _RANDOM.integers(10, size=count))


def _boxes(folder: Path, count: int) -> None:
    for number, content in enumerate(_jpegs(count, (640, 320))):
        (folder / f"{number}.jpg").write_bytes(content)
    content = coco_files.document([f"{number}.jpg" for number in range(count)])
    coco_files.write_json(folder / "a.json", content | {"annotations": content["annotations"] * 12})  # type: ignore[index, operator]


def _text(folder: Path, count: int) -> None:
    for number in range(count // 1000):
        texts.write(folder / f"{number}.txt", texts.sentences(1000, number))


def _table(folder: Path, count: int) -> None:
    numbers = {
        f"number {x}": _RANDOM.integers(10**n, size=count) for n, x in enumerate("abcdef", 1)
    }
    words = {x: _RANDOM.choice([f"category {n}" for n in range(9)], count) for x in "ghijklmno"}
    pd.DataFrame(numbers | words).to_csv(folder / "a.csv", index=False)


def _molecules(folder: Path, count: int) -> None:
    smiles = ["".join(x) for x in _RANDOM.choice([*"CCCNO", "C(C)", "C(=O)"], (count, 14))]
    labels = _RANDOM.integers(2, size=count)
    pd.DataFrame({"smiles": smiles, "toxic": labels}).to_csv(folder / "a.csv", index=False)


def _speech(folder: Path, count: int) -> None:
    for number in range(count):
        soundfile.write(folder / f"{number}.wav", _RANDOM.random(4000) - 0.5, 8000)
        (folder / f"{number}.txt").write_text(texts.WORDS[number % 10])


def _pairs(folder: Path, count: int) -> None:
    sides = (map(" ".join, _RANDOM.choice(texts.WORDS, (count, 7)).tolist()) for _ in "ab")
    texts.write(folder / "a.tsv", list(map("\t".join, zip(*sides, strict=True))))


def _volumes(folder: Path, count: int) -> None:
    for number in range(count):
        np.save(
            folder / f"{number}.npy", _RANDOM.integers(999, size=(30, 128, 128), dtype=np.int16)
        )


# The workload, what writes its data, and the usual number of examples.
_KINDS: dict[str, tuple[str, Callable[[Path, int], None], int]] = {
    "photos": ("flowers", _photos, 3600),
    "records": ("flowers", _records, 3600),
    "arrays": ("fashion_mnist", _arrays, 30_000),
    "boxes": ("bccd", _boxes, 360),
    "text": ("text", _text, 100_000),
    "table": ("census", _table, 32_000),
    "molecules": ("molecules", _molecules, 2000),
    "speech": ("spoken_digits", _speech, 840),
    "pairs": ("tatoeba", _pairs, 20_000),
    "volumes": ("mri", _volumes, 10),
    "own": ("own", _arrays, 30_000),
}


def _measure(checkout: Path, workload: str, data: Path, cache: Path) -> list[float]:
    """The seconds with an empty and with a full cache, and the bytes of memory of the first."""
    shutil.rmtree(cache, ignore_errors=True)
    command = [sys.executable, "-c", _PROGRAM, workload, str(data)]
    variables = os.environ | {"ECHO_BENCH_CACHE": str(cache), "PYTHONPATH": str(checkout)}
    first, again = (
        json.loads(subprocess.check_output(command, cwd=checkout, env=variables)) for _ in range(2)
    )
    return [first[0], again[0], first[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("kinds", nargs="*", default=list(_KINDS))
    arguments = parser.parse_args()
    checkouts = Path(__file__).parents[1], arguments.other.absolute()
    print("Data | Examples | First (s), over the other's | Again (s), likewise | Memory / size")
    for kind in arguments.kinds:
        workload, write, usual = _KINDS[kind]
        for count, turns in ((usual, 3), (10 * usual, 2)):
            with tempfile.TemporaryDirectory() as name:
                (data := Path(name, "data")).mkdir()
                write(data, count)
                size = sum(file.stat().st_size for file in data.rglob("*"))
                runs = [
                    [_measure(each, workload, data, Path(name, "cache")) for each in checkouts]
                    for _ in range(turns)
                ]
            own, other = np.min(runs, axis=0)
            times = " | ".join(f"{own[at]:.2f}, {own[at] / other[at]:.2f}" for at in (0, 1))
            memory = f"{own[2] / size:.1f} against {other[2] / size:.1f}"
            print(f"{kind} | {count:,} | {times} | {memory}", flush=True)


if __name__ == "__main__":
    main()
