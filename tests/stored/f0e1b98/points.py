"""A linear model on three blobs, whose training is the same under every version of JAX."""

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench import Data, Model, Workload


def data(path, spread=0.7):
    random = np.random.RandomState(0)
    labels = random.randint(3, size=600)
    points = np.float32(random.randn(3, 12)[labels] * spread + random.randn(len(labels), 12))
    return Data((points[:400], labels[:400]), (points[400:], labels[400:]))


def model(data):
    weights = np.float32(np.random.RandomState(1).uniform(-1, 1, (12, 3)))
    return Model(
        init=lambda key, x: ({"w": jnp.asarray(weights)}, {}),
        apply=lambda params, state, x, **_: (x @ params["w"], state),
    )


def augment(key, example):
    return {**example, "input": example["input"] + 0.3 * jax.random.uniform(key, (12,), minval=-1)}


workload = Workload(
    data=data,
    model=model,
    augment=augment,
    target=0.88,
    budget=640,
    batch_size=16,
    buffer_size=64,
    eval_every=2,
    eval_batch_size=200,
    space={"learning_rate": {"min": 0.003, "max": 0.1, "scaling": "log"}},
)
