"""Examples a second of example echoing from memory, against tf.data, Grain and a bare gather.

python -m benchmarks.echo_stage    (needs the `benchmarks` extra)
"""

import itertools
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import grain
import numpy as np
import tensorflow as tf

from benchmarks.rates import ROUNDS, bare_gather, rate
from echo_bench import echo

FACTOR = 4
PREFETCH = 2
# The shape of an example, the batch size and the buffer size.
CASES = [((32, 32, 3), 128, 10_000), ((64,), 1024, 100_000), ((224, 224, 3), 128, 10_000)]

Peer = Callable[[np.ndarray, int, int], Iterator[Any]]


def ours(data: np.ndarray, batch_size: int, buffer_size: int, **options: Any) -> Any:
    batches = itertools.cycle(np.split(data, len(data) // batch_size))
    return echo(batches, FACTOR, buffer_size=buffer_size, **options)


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


def memory_ratio(data: np.ndarray, batch_size: int, buffer_size: int) -> float:
    """The most that is allocated, over the bytes of the buffer's and the prefetched examples."""
    tracemalloc.start()
    with ours(data, batch_size, buffer_size, prefetch=PREFETCH) as stream:
        for _ in range(2 * FACTOR * buffer_size // batch_size):
            next(stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / ((buffer_size + PREFETCH * batch_size) * data[0].nbytes)


def rates(peer: Peer, data: np.ndarray, batch_size: int, buffer_size: int) -> tuple[float, float]:
    """The peer's examples a second, and ours over that. The two take turns."""
    streams = [each(data, batch_size, buffer_size) for each in (ours, peer)]
    # Past the first fill, and until the buffer's memory has been touched.
    for batches, fills in zip(streams, (FACTOR + 1, 1), strict=True):
        for _ in range(fills * buffer_size // batch_size):
            next(batches)
    turns = np.array([[rate(x, batch_size) for x in streams] for _ in range(ROUNDS)])
    return float(np.median(turns[:, 1])), float(np.median(turns[:, 0] / turns[:, 1]))


def main() -> None:
    for shape, *sizes in CASES:
        data = np.random.default_rng(0).integers(256, size=(4096, *shape), dtype=np.uint8)
        print(f"{'x'.join(map(str, shape))}, batch {sizes[0]}, buffer {sizes[1]:,}")
        for peer in (bare_gather, plain_grain, tf_data):
            speed, ratio = rates(peer, data, *sizes)
            print(f"  {peer.__name__:12} {speed:12,.0f} a second   ours / this: {ratio:.2f}")
        print(f"  memory / (buffer + prefetch): {memory_ratio(data, *sizes):.2f}")


if __name__ == "__main__":
    main()
