"""How long training pauses for a checkpoint of 1 GB, against how long the write takes.

python -m benchmarks.checkpoint_pause

The bucket is modelled in this process: a write waits as a request would, and keeps nothing large.
The pause counts what the step after the checkpoint takes beyond a usual one.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from typing import IO
from unittest import mock

import jax

from benchmarks.throttled import bucket_seconds
from echo_bench.config.cells import expand
from echo_bench.config.request import resolve
from echo_bench.storage.bucket import BucketPath
from echo_bench.storage.client import Entry
from echo_bench.study.checkpoints import Checkpoints
from echo_bench.training.checkpoint import Saver
from echo_bench.tuning.prepared import PreparedWorkload

TRIALS, WIDTH = 16, 104_200


class ModelledBucket:
    def write(self, key: str, file: IO[bytes], size: int, *, exclusive: bool) -> None:
        time.sleep(bucket_seconds(len(file.read(size))))

    def delete(self, key: str) -> None:
        time.sleep(bucket_seconds(0))

    def list(self, prefix: str, **options: object) -> Iterator[Entry]:
        time.sleep(bucket_seconds(0))
        return iter(())


def main() -> None:
    request = resolve("digits", {"arms": "none", "width": WIDTH, "steps_per_call": 1})
    (cell,), workload = expand(request.workload, request.config), PreparedWorkload(request)
    cohort = workload.cohort(cell, 0, {n: {} for n in range(TRIALS)})
    cohort.start()
    size = sum(leaf.nbytes for leaf in jax.tree.leaves([x.state for x in cohort.trials.values()]))

    def step() -> float:
        before = cohort.clock.seconds
        cohort.advance(lambda: True)
        return cohort.clock.seconds - before

    store = Checkpoints(BucketPath("gs", "bucket"))
    with (
        mock.patch.object(BucketPath, "client", ModelledBucket()),
        cohort.reading(),
        closing(Saver(store, "checkpoint-000-000.zip")) as saver,
    ):
        saver.find_memory(cohort)
        usual = statistics.median(step() for _ in range(5))
        for _ in range(5):
            start = time.perf_counter()
            saver.save(cohort, set())
            waited, slower = time.perf_counter() - start, step() - usual
            saver.wait()
            print(
                f"{size / 1e9:.2f} GB: waited {waited:.3f} s, the next "
                f"step took {slower:.2f} s more than {usual:.2f}, the write {saver.seconds:.2f} s"
            )


if __name__ == "__main__":
    main()
