"""The time of 16-trial baseline searches, ours against hand-made ones.

python -m benchmarks.tuning digits
python -m benchmarks.tuning fashion_mnist --data PATH    (both need the `benchmarks` extra)

Imports are left out. Compiling counts for both, and loading the data and the store for ours. Ours
is short, so it runs again from cleared caches between the hand-made searches, in case the machine's
speed drifts.
"""

import argparse
import statistics
import tempfile
import time

import jax

from benchmarks.hand_made_search import search
from echo_bench.config.request import Request, resolve
from echo_bench.report.results import CellResult, Results
from echo_bench.study.folder import Folder
from echo_bench.tuning.observer import Observer
from echo_bench.tuning.runner import Runner
from echo_bench.tuning.worker import Shard

TRIALS = 16
SEARCHES = 5


def ours(request: Request) -> tuple[float, CellResult]:
    jax.clear_caches()
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        Runner(request, Folder(folder), Shard()).run(Observer())
        return time.perf_counter() - start, Results.read(Folder(folder)).cells[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--data")
    parser.add_argument("--repeats", type=int, default=SEARCHES, help="runs of ours")
    arguments = parser.parse_args()
    changes = {"arms": "none", "trials": TRIALS, "searches": SEARCHES, "data": arguments.data}
    request = resolve(arguments.workload, changes)
    runs, winners, theirs = [ours(request)], [], 0.0
    result = runs[0][1]
    settings = result.cell.settings
    data = request.workload.load_data(arguments.data, settings.named)
    model = request.workload.build_model(data, settings.named, "float32")
    for seed in range(SEARCHES):
        start = time.perf_counter()
        winners.append(search(model, data, settings, TRIALS, seed))
        theirs += time.perf_counter() - start
        if len(runs) < arguments.repeats:
            runs.append(ours(request))
    times = [round(seconds, 1) for seconds, _ in runs]
    print(f"echo-bench: {times} s; winners {result.column('fresh_examples')}")
    print(f"hand-made: {theirs:.1f} s; winners {winners}")
    print(f"ratio to our median: {theirs / statistics.median(s for s, _ in runs):.1f}")


if __name__ == "__main__":
    main()
