"""Our loop's steps a second over the bare compiled step's, when input is not the limit.

python benchmarks/loop_overhead.py WORKLOAD [--data PATH] [--set KEY=VALUE ...] [--steps N]

The bare loop calls the compiled augmentation and step on one batch that is already on the device.
The two loops take turns, so that a change in the machine's speed hits both.
"""

import argparse
import dataclasses
import statistics
import tempfile
import time

import jax
import numpy as np

from echo_bench.cli.options import changes
from echo_bench.config.request import resolve
from echo_bench.study.folder import Folder
from echo_bench.training import devices
from echo_bench.training.cohort import Cohort, Member
from echo_bench.training.transfer import send_all, stacks
from echo_bench.tuning.sweep import Sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--data")
    parser.add_argument("--set", action="append")
    parser.add_argument("--steps", type=int, default=100, help="steps of each turn")
    parser.add_argument("--turns", type=int, default=7)
    arguments = parser.parse_args()
    asked = changes(arguments.set, data=arguments.data, arms="none", budget=1e7, eval_every=1e4)
    with tempfile.TemporaryDirectory() as folder:
        sweep = Sweep(resolve(arguments.workload, asked), Folder(folder))
    (cell,) = sweep.study.cells
    program, hparams = sweep.rig.trial(cell, {})
    course = dataclasses.replace(sweep.rig.course(cell), eval_every=arguments.steps)
    ours, bare = program.start(0, course.steps, [hparams, hparams])
    depth = course.pipeline.steps_per_call
    stack = next(stacks(course.pipeline.batches(course.train, 0), iter([depth]), depth, send_all))
    count = devices.replicate(np.int32(depth))

    cohort = Cohort(course, 0, {0: Member(program, ours)})
    evaluations, ratios = cohort.train(), []
    # The first turn fills the buffer.
    next(evaluations)
    for _ in range(arguments.turns):
        start = time.perf_counter()
        for _ in range(arguments.steps // depth):
            bare, _ = program.advance(course.augmented(stack), count, bare)
        jax.block_until_ready(bare)
        bare_seconds, before = time.perf_counter() - start, cohort.clock.seconds
        next(evaluations)
        ratios.append(bare_seconds / (cohort.clock.seconds - before))
    evaluations.close()
    print(
        f"{arguments.workload}: bare step {1e3 * bare_seconds / arguments.steps:.3g} ms, "
        f"ours / bare {statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
