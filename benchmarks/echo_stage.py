"""Examples a second of example echoing from memory, against tf.data, Grain and a bare gather.

python benchmarks/echo_stage.py    (needs the `benchmarks` extra)
"""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import grain
import numpy as np
import tensorflow as tf

from echo_bench import echo

FACTOR = 4
SECONDS = 0.7
ROUNDS = 3
# The shape of an example, the batch size and the buffer size.
CASES = [((32, 32, 3), 128, 10_000), ((64,), 1024, 100_000), ((224, 224, 3), 128, 10_000)]


def ours(data: np.ndarray, batch_size: int, buffer_size: int) -> Iterator[Any]:
    batches = itertools.cycle(np.split(data, len(data) // batch_size))
    return echo(batches, FACTOR, buffer_size=buffer_size)


def tf_data(data: np.ndarray, batch_size: int, buffer_size: int) -> Iterator[Any]:
    """The paper's recipe."""
    examples = tf.data.Dataset.from_tensor_slices(data).repeat()
    echoed = examples.flat_map(lambda x: tf.data.Dataset.from_tensors(x).repeat(FACTOR))
    return iter(echoed.shuffle(buffer_size).batch(batch_size).prefetch(tf.data.AUTOTUNE))


class Repeat(grain.experimental.FlatMapTransform):
    max_fan_out = FACTOR

    def flat_map(self, example: np.ndarray) -> list[np.ndarray]:
        return [example] * FACTOR


def plain_grain(data: np.ndarray, batch_size: int, buffer_size: int) -> Iterator[Any]:
    """Without reading threads, which Grain advises for data in memory."""
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    examples = grain.MapDataset.source(data).repeat().to_iter_dataset(options)
    echoed = grain.experimental.FlatMapIterDataset(examples, Repeat())
    shuffled = grain.experimental.WindowShuffleIterDataset(echoed, window_size=buffer_size, seed=0)
    return iter(shuffled.batch(batch_size))


def bare_gather(data: np.ndarray, batch_size: int, buffer_size: int) -> Iterator[Any]:
    """The ceiling: random rows of a full buffer, with no plan and nothing written."""
    buffer, random = np.resize(data, (buffer_size, *data.shape[1:])), np.random.default_rng(0)
    while True:
        yield buffer[random.integers(buffer_size, size=batch_size)]


def rate(batches: Iterator[Any], batch_size: int) -> float:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        next(batches)
        count += batch_size
    return count / elapsed


def main() -> None:
    peers: list[Callable[..., Iterator[Any]]] = [ours, tf_data, plain_grain, bare_gather]
    for shape, batch_size, buffer_size in CASES:
        data = np.random.default_rng(0).integers(256, size=(4096, *shape), dtype=np.uint8)
        rates = {}
        for peer in peers:
            batches = peer(data, batch_size, buffer_size)
            # Past the first fill, and until the buffer's memory has been touched.
            for _ in range((FACTOR + 1 if peer is ours else 1) * buffer_size // batch_size):
                next(batches)
            rates[peer.__name__] = np.median([rate(batches, batch_size) for _ in range(ROUNDS)])
            del batches
        print(f"{'x'.join(map(str, shape))}, batch {batch_size}, buffer {buffer_size:,}")
        for name, value in rates.items():
            print(f"  {name:12} {value:12,.0f} a second   ours / this: {rates['ours'] / value:.2f}")


if __name__ == "__main__":
    main()
