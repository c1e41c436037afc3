"""Draws the repeats at random from all that is remembered."""

from collections.abc import Iterator

import numpy as np

from echo_bench.echoing.policy import Stage


class Uniform:
    def plan(self, stage: Stage) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        random, reads = np.random.default_rng(stage.seed), 0
        while True:
            fill = np.arange(reads, reads + stage.fresh) % stage.memory
            reads += stage.fresh
            repeats = random.integers(min(reads, stage.memory), size=stage.batch_size - len(fill))
            yield fill, np.concatenate([fill, repeats])


policy = Uniform()
