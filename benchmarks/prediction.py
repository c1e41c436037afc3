"""The seconds to target that `profile --study` predicts, against those that are then measured.

python -m benchmarks.prediction IDX_FOLDER STUDY

The IDX files must be unpacked, or they do not stream. The study is one of `policies_fashion_mnist`.
Its winners run again on their own seeds, so the counts are the predicted ones and only the
time is in question.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.throttled import serving
from benchmarks.wall_clock import BATCH_BYTES
from echo_bench.config.request import resolve
from echo_bench.profiling.prediction import predict
from echo_bench.profiling.subjects import WorkloadSubject
from echo_bench.report.results import CellResult, Results
from echo_bench.study.folder import Folder
from echo_bench.training.cohort import Cohort
from echo_bench.tuning.rule import Winner
from echo_bench.tuning.search import seed_of

LABELS = ("none buffer_size=4096", "before_augment:4 buffer_size=4096", "fair:4", "fair:8")


def seconds(subject: WorkloadSubject, result: CellResult, winner: Winner) -> float:
    workload, cell = subject.workload, result.cell
    trial = workload.trial(cell, winner.trial.hparams)
    cohort = Cohort(
        workload.trainer(cell, timed=True), seed_of(cell, winner.trial.search), {0: trial}
    )
    cohort.start()
    with cohort.reading():
        while cohort.step < winner.at("step"):
            cohort.advance()
    return cohort.clock.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("study")
    asked = parser.parse_args()
    results = Results.read(Folder(asked.study))
    with serving(asked.data) as server, tempfile.TemporaryDirectory() as cache:
        asking = {"data": server.url, "cache": cache}
        subject = WorkloadSubject(resolve("policies_fashion_mnist", asking))
        if not subject.trainer.train.streamed:
            parser.error("the data does not stream")
        for ratio in (2, 6):
            server.limit(BATCH_BYTES / (ratio * subject.measure(1).downstream))
            stages = subject.measure(2)
            timings = (partial(x, seconds=2) for x in (subject.device_seconds, subject.in_training))
            predicted = predict(results, stages, *timings)
            times = {cell.label: cell.time for cell in predicted.cells if cell.time}
            for result in (x for x in results.cells if x.label in LABELS):
                measured = statistics.fmean(seconds(subject, result, x) for x in result.winners)
                print(
                    f"R = {ratio}, {result.label}: predicted {times[result.label]:.2f} s, measured "
                    f"{measured:.2f} s, ratio {times[result.label] / measured:.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
