"""A workload whose training loss is a checksum of the batch: its examples, order and keys.

Its accuracy counts the steps.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench import Data, Model, Task, Workload


def data(path, delay=0.0):
    numbers = {"number": np.arange(100, dtype=np.uint32)}

    def slowly():
        for start in range(0, 100, 4):
            time.sleep(delay)
            yield {"number": numbers["number"][start : start + 4]}

    return Data(slowly if delay else numbers, numbers)


def augment(key, example):
    return {"number": example["number"] + jax.random.bits(key)}


def checksum(outputs, batch, hparams):
    places = jnp.arange(1, 2 * len(outputs), 2, dtype=jnp.uint32)
    # Whole numbers of this size are exact in float32, and never look like a loss that blew up.
    return jnp.float32(jnp.sum(batch["number"] * places) % 1_000_003 + 1_000_000)[None]


workload = Workload(
    data=data,
    model=lambda data: Model(
        init=lambda key, x: ({"w": jnp.zeros(())}, jnp.zeros(())),
        apply=lambda params, steps, x, **_: (x * params["w"] + steps / 1024, steps + 1),
    ),
    augment=augment,
    task=Task(checksum, lambda outputs, batch: {"accuracy": outputs}),
    target=1,
    budget=160,
    batch_size=8,
    buffer_size=48,
    eval_every=1,
    space=[{}],
)
