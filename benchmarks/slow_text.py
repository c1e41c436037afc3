"""Time to target on text behind a slow server: `fair:auto` against no echoing, both tuned.

python -m benchmarks.slow_text FOLDER_OF_SPEECHES DIR [--only-baseline]

The bandwidth is fixed at the first timed run, so that R = 6 at the workload's batch size. With
--only-baseline nothing is timed, so other work may run beside it.
"""

import argparse
import os
import tempfile
from pathlib import Path

import echo_bench
from benchmarks.throttled import serving
from echo_bench.config.request import resolve
from echo_bench.echoing.buffer import row_bytes
from echo_bench.profiling.subjects import WorkloadSubject

R = 6
WORKLOAD = str(Path(__file__).with_name("streamed_text.py"))


def batch_bytes_a_step(data: str) -> float:
    """The bandwidth at which R is 1."""
    subject = WorkloadSubject(resolve("text", {"data": data}))
    stages = subject.measure(5)
    print(f"A step takes {1000 * stages.downstream:.2f} ms")
    return stages.batch_size * row_bytes(subject.trainer.sample.values()) / stages.downstream


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--only-baseline", action="store_true")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as server:
        os.environ.update(SERVED_FOLDER=folder, SERVED_URL=server.url)
        if not asked.only_baseline:
            asked.out.mkdir(parents=True, exist_ok=True)
            if not (noted := asked.out / "bandwidth.txt").exists():
                noted.write_text(f"{batch_bytes_a_step(asked.data) / R:.0f}")
            server.limit(float(noted.read_text()))
        study = echo_bench.sweep(
            WORKLOAD,
            out=asked.out,
            data=asked.data,
            arms=["none"] if asked.only_baseline else ["none", "fair:auto"],
            guard=False,
            confirm=0 if asked.only_baseline else 1,
            grid={"batch_size": [8, 16, 32]},
            searches=3,
            trials=8,
            # The sequences come in random order, so filling a buffer would only cost the baseline.
            buffer_size=1,
            space=resolve("policies_text").config.shared["space"],
        )
    print(study.summary["answer"])


if __name__ == "__main__":
    main()
