"""Whether the order of the pairs explains `fair`'s gain in translation. No run has an echo stage.

python benchmarks/early_repeats.py deu-eng.zip
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import echo_bench
from echo_bench.config.request import resolve

STEPS, BATCH, WARMUP_STEPS, SEEDS = 600, 32, 80, 6
TATOEBA = resolve("tatoeba").workload


def echoed(pairs: np.ndarray, **options: Any) -> np.ndarray:
    reads = pairs[: STEPS * BATCH].reshape(-1, BATCH)
    return np.concatenate(list(echo_bench.echo(list(reads), 4, **options)))


# Each takes the numbers of the pairs, shuffled.
ORDERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "All fresh": lambda x: x,
    "As from the paper's buffer": lambda x: echoed(x, buffer_size=TATOEBA.buffer_size),
    "300 pairs for 150 steps, then all fresh": lambda x: np.append(np.tile(x[:300], 16), x[300:]),
    "As from `fair`": lambda x: echoed(x, policy="fair", level="example"),
}


def summarize(rows: Any, data: echo_bench.Data) -> dict[str, float]:
    """A model that ignores the source writes few different sentences."""
    distinct = len(np.unique(rows["tokens"], axis=0))
    return {**TATOEBA.summarizer(data)(rows), "distinct": distinct}


def trained(data: echo_bench.Data, pairs: Any, order: np.ndarray, **settings: Any) -> list[float]:
    def train(seed: int) -> Iterator[dict[str, np.ndarray]]:
        for at in range(0, len(order), BATCH):
            yield {name: x[order[at : at + BATCH]] for name, x in pairs.items()}

    task = replace(TATOEBA.task, summarize=summarize)
    workload = replace(TATOEBA, data=lambda path: replace(data, train=train), task=task)
    settings |= {"budget": STEPS * BATCH, "eval_every": STEPS, "buffer_size": BATCH}
    with tempfile.TemporaryDirectory() as out:
        study = echo_bench.train(workload, out=out, warmup_factor=WARMUP_STEPS / STEPS, **settings)
        return study.curves[["validation/bleu", "validation/distinct"]].iloc[-1].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = TATOEBA.load_data(parser.parse_args().data, {})
    (pairs,) = data.train.one_pass(10**7)
    shuffled = [np.random.default_rng(x).permutation(len(pairs["source"])) for x in range(SEEDS)]
    for name, order in ORDERS.items():
        row = [name]
        for rate in (0.02, 0.04):
            runs = [
                trained(data, pairs, order(x), seed=seed, learning_rate=rate)
                for seed, x in enumerate(shuffled)
            ]
            bleu, distinct = np.transpose(runs)
            row += [
                f"{bleu.mean():.1f} ({min(bleu):.1f}-{max(bleu):.1f})",
                f"{distinct.mean():.0f}",
            ]
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
