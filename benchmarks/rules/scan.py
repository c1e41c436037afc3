"""Scans all reads at every step, for those that have waited longest for each use so far."""

from collections.abc import Iterator

import numpy as np

from echo_bench.echoing.policy import Stage

JITTER = 0.2


class Scan:
    def plan(self, stage: Stage) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        random, reads, step = np.random.default_rng(stage.seed), 0, 0
        last_use, uses = np.zeros(stage.memory), np.ones(stage.memory)
        while True:
            fill = np.arange(reads, reads + stage.fresh) % stage.memory
            reads, step = reads + stage.fresh, step + 1
            kept = min(reads, stage.memory)
            last_use[fill], uses[fill] = step, 1
            waited = (step - last_use[:kept]) / uses[:kept]
            waited *= random.uniform(1 - JITTER, 1 + JITTER, kept)
            count = stage.batch_size - stage.fresh
            repeats = np.argpartition(-waited, count)[:count] if count < kept else np.arange(kept)
            last_use[repeats] = step
            uses[repeats] += 1
            yield fill, np.concatenate([fill, repeats])


policy = Scan()
