"""The rate of the fair policy on mixed examples against a bare gather, by the size of its memory.

python -m benchmarks.fair_stage    (needs 8 GB of RAM and 4 GB of temporary disk)
"""

import itertools
import tempfile
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.rates import ROUNDS, bare_gather, rate
from echo_bench import echo

FACTOR = 4
BATCH = 128
MEMORIES = (10_000, 1_000_000)


def full(data: np.ndarray, memory: int, spill: str | None = None) -> Iterator[Any]:
    batches = itertools.cycle(np.split(data, len(data) // BATCH))
    stream = echo(batches, FACTOR, policy="fair", level="example", memory=memory, spill=spill)
    while stream.reads < 1.2 * memory:
        next(stream)
    return stream


def bookkeeping(memory: int) -> float:
    """The bytes that are held for each read beside the example, whose one byte is left out."""
    tracemalloc.start()
    stream = full(np.zeros(4096, np.uint8), memory)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del stream
    return held / memory - 1


def main() -> None:
    data = np.random.default_rng(0).integers(256, size=(4096, 32, 32, 3), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as disk:
        streams = {f"gather {x:,}": bare_gather(data, BATCH, x) for x in MEMORIES}
        streams |= {f"fair {x:,}": full(data, x) for x in MEMORIES}
        streams[f"spill {MEMORIES[-1]:,}"] = full(data, MEMORIES[-1], disk)
        # All take turns, so that a change in the machine's speed hits all.
        turns = [[rate(x, BATCH) for x in streams.values()] for _ in range(3 * ROUNDS)]
    rates = dict(zip(streams, np.array(turns).T, strict=True))
    for name, own in rates.items():
        ratio = np.median(own / rates[f"gather {name.split()[1]}"])
        print(f"{name:18} {np.median(own):12,.0f} a second, {ratio:.2f} of the bare gather")
    small, large = (rates[f"fair {x:,}"] for x in MEMORIES)
    print(f"fair at the large memory / at the small: {np.median(large / small):.2f}")
    for memory in MEMORIES:
        print(f"bookkeeping at {memory:,}: {bookkeeping(memory):.2f} bytes a read")


if __name__ == "__main__":
    main()
