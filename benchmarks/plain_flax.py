"""Our steps a second without echoing over a plain Flax loop's, on the same model and data.

python -m benchmarks.plain_flax WORKLOAD [--data PATH] [--set KEY=VALUE ...] [--steps N]

The plain loop has one jitted step with donated state, and Optax with constant hyperparameters.
It gathers from memory, or else reads through PyTorch's DataLoader with a process for each core.
Both loops first take as many steps again, which are not timed, and they take turns.
"""

import argparse
import itertools
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from torch.utils import data as torch_data

import echo_bench
from echo_bench import machine
from echo_bench.config.request import resolve
from echo_bench.data.dataset import Batch, Data, stack
from echo_bench.data.splits.generators import Generators
from echo_bench.models.task import as_function
from echo_bench.options import SettingFlags
from echo_bench.settings import Settings
from echo_bench.workload import Workload


class Reads(torch_data.IterableDataset):
    def __init__(self, train: Any, augment: Callable[..., Any] | None) -> None:
        self.train, self.augment = train, augment or (lambda rng, example: example)

    def __iter__(self) -> Iterator[Batch]:
        random = np.random.default_rng(seed := torch_data.get_worker_info().id)
        if isinstance(self.train, Generators):
            yield from self.train.generate(seed)  # type: ignore[misc]
        while True:
            yield self.augment(random, self.train.source[int(random.integers(self.train.size))])


def batches(workload: Workload, data: Data, size: int) -> Iterator[Batch]:
    if getattr(data.train, "gathers", False) and not workload.host_augment:
        random = np.random.default_rng(0)
        return (
            data.train.take(random.integers(data.train.size, size=size)) for _ in itertools.count()
        )
    reads = Reads(data.train, workload.host_augment)
    return iter(torch_data.DataLoader(reads, size, num_workers=machine.cores(), collate_fn=stack))


def plain_loop(workload: Workload, settings: Settings, data: Data) -> Callable[[Any, int], float]:
    """Its weights are random, which takes as long."""
    task: Any = workload.task
    inputs: Any = as_function(task.inputs)
    named = settings.named
    offered = {"rngs": nnx.Rngs(0), "dtype": np.float32, "weights_name": settings.weights}
    wanted = {k: x for k, x in offered.items() if k in workload.model.__code__.co_varnames}
    module: Any = workload.bind("model", named)(data, **wanted)
    if "rngs" in wanted:

        def trains(path: tuple[object, ...], x: object) -> bool:
            frozen = settings.freeze and re.search(settings.freeze, ".".join(map(str, path)))
            return isinstance(x, nnx.Param) and not frozen

        parts: Any = nnx.split(module, trains, ...)
        graph, params, rest = parts

        def apply(params: Any, rest: Any, x: Any) -> Any:
            return nnx.merge(graph, params, rest)(*(x if isinstance(x, tuple) else [x]))
    else:
        example = {name: x[0] for name, x in data.train.sample.items()}
        example = (workload.host_augment or (lambda _, x: x))(np.random.default_rng(0), example)
        params, rest = module.init(jax.random.key(0), inputs(stack([example]))), None

        def apply(params: Any, rest: Any, x: Any) -> Any:
            return module.apply(params, x)

    optimizer = (optax.contrib.muon if settings.optimizer == "muon" else optax.adamw)(1e-4)
    if named.get("clip"):
        optimizer = optax.chain(optax.clip_by_global_norm(named["clip"]), optimizer)
    kept = [params, optimizer.init(params), named.get("ema") and jax.tree.map(np.array, params)]

    @partial(jax.jit, donate_argnums=0)
    def step(state: list[Any], rest: Any, batch: Batch) -> list[Any]:
        def loss(params: Any) -> jax.Array:
            found = task.loss(apply(params, rest, inputs(batch)), batch, task.hparams)
            return found[0].sum() / found[1].sum() if isinstance(found, tuple) else found.mean()

        params, moments, mean = state
        updates, moments = optimizer.update(jax.grad(loss)(params), moments, params)
        params = optax.apply_updates(params, updates)
        return [params, moments, mean and optax.incremental_update(params, mean, 1 - named["ema"])]

    def seconds(source: Iterator[Batch], steps: int) -> float:
        start = time.perf_counter()
        for batch in itertools.islice(source, steps):
            kept[:] = step(kept, rest, batch)
        jax.block_until_ready(kept)
        return time.perf_counter() - start

    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--data")
    parser.add_argument("--set", action="append")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--turns", type=int, default=3)
    asked = parser.parse_args()
    changes = {"optimizer": "adamw"} | SettingFlags(set=asked.set, data=asked.data).changes()
    request = resolve(asked.workload, changes)
    workload, settings, steps = request.workload, request.config.settings, asked.steps
    data, size = workload.load_data(asked.data, settings.named), settings.batch_size
    plain, pairs = plain_loop(workload, settings, data), []
    changes |= {"budget": 2 * steps * size, "eval_every": steps, "target": None}
    for _ in range(asked.turns):
        plain(source := batches(workload, data, size), steps)
        theirs = plain(source, steps)
        del source
        with tempfile.TemporaryDirectory() as out:
            first, last = echo_bench.train(asked.workload, out=out, **changes).curves["seconds"]
        pairs.append((theirs, last - first))
    ratios = [theirs / ours for theirs, ours in pairs]
    step = statistics.median(theirs for theirs, _ in pairs) / steps
    print(
        f"{request.name}: plain step {1e3 * step:.3g} ms, "
        f"ours / plain {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
