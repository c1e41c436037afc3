"""The time of 16-trial baseline searches, ours against hand-made ones.

python -m benchmarks.tuning digits
python -m benchmarks.tuning fashion_mnist --data PATH    (both need the `benchmarks` extra)

Imports are left out. Loading the data, compiling and, for ours, the store are counted.
"""

import argparse
import tempfile
import time

import jax

from benchmarks.hand_made_search import search
from echo_bench.report.results import Results
from echo_bench.store.folder import Folder
from echo_bench.tuning.config import resolve
from echo_bench.tuning.sweep import Sweep

TRIALS = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--data")
    parser.add_argument("--searches", type=int, default=5)
    arguments = parser.parse_args()
    changes = {"arms": "none", "trials": TRIALS, "searches": arguments.searches}
    request = resolve(arguments.workload, changes | {"data": arguments.data})

    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        sweep = Sweep(request, Folder(folder))
        sweep.prepare()
        compiled = time.perf_counter() - start
        sweep.run(bool, bool)
        ours = time.perf_counter() - start
        (result,) = Results.read(Folder(folder)).cells
    print(f"echo-bench: {ours:.1f} s, {compiled:.1f} s of them to load and compile")
    print(f"  winners: {result.column('fresh_examples')}")

    jax.clear_caches()
    start, settings = time.perf_counter(), result.cell.settings
    data = request.workload.load_data(arguments.data, settings)
    model = request.workload.build_model(data, settings, "float32")
    winners = [search(model, data, settings, TRIALS, seed) for seed in range(arguments.searches)]
    theirs = time.perf_counter() - start
    print(f"hand-made: {theirs:.1f} s\n  winners: {winners}\nratio: {theirs / ours:.1f}")


if __name__ == "__main__":
    main()
