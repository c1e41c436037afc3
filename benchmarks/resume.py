"""How much a run that streams record files fetches to resume at step 10,000.

python -m benchmarks.resume FOLDER_OF_TEXT

The run reads sentences in TFRecord files from a modelled bucket, and echoes them twice.
"""

import argparse
import itertools
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.record_files import FILES, WORKERS, sentences
from benchmarks.throttled import Server, serving
from echo_bench.data.splits import Split
from echo_bench.data.text import text_data
from echo_bench.echoing.arm import Arm
from echo_bench.training.input.pipeline import Pipeline
from tests.record_files import write_split

STEP, BATCH_SIZE, HELD, SENTENCES = 10_000, 256, 100_000, 1_500_000


def measure(server: Server, split: Split, arm: str) -> str:
    pipeline = Pipeline(Arm.parse(arm), BATCH_SIZE, HELD, memory=HELD, workers=WORKERS)
    sizes, seconds, batches = [], [], []
    for step in (0, STEP):
        before, start = server.counts()[1], time.perf_counter()
        with closing(pipeline.batches(split, 0, step)) as stream:
            batches.append(next(itertools.islice(stream, STEP - step, None)))
            seconds.append(time.perf_counter() - start)
        sizes.append(server.counts()[1] - before)
    assert (batches[0].batch["tokens"] == batches[1].batch["tokens"]).all()
    held = sizes[0] * HELD / batches[0].reads
    megabytes = " | ".join(f"{size / 1e6:.0f}" for size in (sizes[0], held, sizes[1]))
    return f"{arm} | {megabytes} | {seconds[1] / seconds[0]:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    rows = sentences(parser.parse_args().text, SENTENCES)
    load_text = text_data(
        None, vocabulary_size=2000, sequence_length=128, validation_characters=1000
    )
    with tempfile.TemporaryDirectory() as name, serving(Path(name)) as server:
        os.environ["ECHO_BENCH_CACHE"] = f"{name}/cache"
        write_split(Path(name, "data"), "tfrecord", rows, FILES)
        server.act_as_bucket()
        print("Arm | MB fetched by then | MB held | MB fetched to resume | Time / the first time")
        for arm in ("fair:2", "before_augment:2"):
            split = load_text(f"{server.url}/data").train
            print(measure(server, split, arm), flush=True)


if __name__ == "__main__":
    main()
