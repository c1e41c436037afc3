"""The time of 16-trial baseline searches and the worth of their winners, ours against Optuna's.

python -m benchmarks.tuning digits
python -m benchmarks.tuning fashion_mnist --data PATH    (or flowers or text; needs `benchmarks`)

Imports and loading the data are left out for the peers. For ours, only imports are. Compiling
counts for all. Every winner is then rerun on new seeds, in the peers' loop. Each way of searching
has a process of its own.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.optuna_search import PEERS, Loop, search
from echo_bench.config.request import Request, resolve
from echo_bench.report.results import Results
from echo_bench.study.folder import Folder
from echo_bench.study.records import Point
from echo_bench.tuning.callbacks import Observer
from echo_bench.tuning.runner import Runner
from echo_bench.tuning.worker import Shard

TRIALS = 16
OURS = {"default": {}, "exact": {"drop_behind": False}, "halving": {"halving": True}}
_FIRST_RERUN_SEED = 1000


def ours(request: Request) -> list[Point]:
    with tempfile.TemporaryDirectory() as folder:
        Runner(request, Folder(folder), Shard()).run(Observer())
        (cell,) = Results.read(Folder(folder)).cells
    return [cell.point(x.trial) for x in cell.winners]


def requested(given: argparse.Namespace, changes: dict[str, bool]) -> Request:
    extent = {"arms": "none", "trials": TRIALS, "searches": given.searches}
    return resolve(given.workload, {**extent, "data": given.data, **changes})


def measure(name: str, given: argparse.Namespace) -> tuple[float, list[Point]]:
    """The seconds that the searches take, and their winners."""
    loop = Loop(request := requested(given, OURS.get(name, {})))
    start = time.perf_counter()
    if name in OURS:
        winners = ours(request)
    else:
        searches = (search(PEERS[name], loop, TRIALS, n) for n in range(given.searches))
        winners = list(filter(None, searches))
    return time.perf_counter() - start, winners


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--data")
    parser.add_argument("--only", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--searches", type=int, default=5)
    parser.add_argument("--reruns", type=int, default=4, help="of each winner")
    given = parser.parse_args()
    loop = Loop(requested(given, {}))
    seeds = range(_FIRST_RERUN_SEED, _FIRST_RERUN_SEED + given.reruns)
    print("Search | Seconds | Winners | Their reruns' fresh examples | Standard error")
    for name in given.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, winners = process.submit(measure, name, given).result()
        row = [name, f"{seconds:.1f}", len(winners)]
        if seeds and len(winners) > 1:
            means = [statistics.mean(loop.to_target(x, seed) for seed in seeds) for x in winners]
            error = statistics.stdev(means) / len(means) ** 0.5
            row += [f"{statistics.mean(means):,.0f}", f"{error:,.0f}"]
        print(*row, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
