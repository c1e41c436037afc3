"""The workload of the study beside it. A change here would change its fingerprint."""

import jax
import numpy as np

from echo_bench import Data, Model, Workload


def data(path, validation_size=200):
    random = np.random.RandomState(0)
    labels = random.randint(3, size=400 + validation_size)
    points = np.float32(random.randn(3, 12)[labels] * 0.7 + random.randn(len(labels), 12))
    return Data((points[:400], labels[:400]), (points[400:], labels[400:]))


def model(data, scale=1.0):
    return Model(
        init=lambda key, x: ({"w": scale * jax.random.uniform(key, (12, 3), minval=-1)}, {}),
        apply=lambda params, state, x, **_: (x @ params["w"], state),
    )


def augment(key, example):
    return {**example, "input": example["input"] + 0.3 * jax.random.uniform(key, (12,), minval=-1)}


workload = Workload(
    data=data,
    model=model,
    augment=augment,
    target=0.88,
    budget=960,
    batch_size=16,
    buffer_size=32,
    eval_every=4,
    eval_batch_size=200,
    space={
        "learning_rate": {"min": 0.003, "max": 1, "scaling": "log"},
        "momentum": {"min": 0.1, "max": 0.9},
    },
)
