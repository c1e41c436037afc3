"""A workload of varying length: tell the class from the mean of a few noisy points."""

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench import Data, Model, Workload, classification
from echo_bench.models.mixup import mixup


def data(path, form="dict", longest=9):
    random = np.random.RandomState(0)
    labels = random.randint(3, size=101)
    rows = [np.float32(np.eye(3)[x] + random.randn(random.randint(1, 10), 3)) for x in labels]
    examples = [{"points": x, "label": y} for x, y in zip(rows, labels, strict=True)]
    splits = [{"points": rows[x], "label": labels[x]} for x in (slice(64), slice(64, None))]
    splits = splits if form == "dict" else [examples[:64], examples[64:]]
    return Data(*splits, max_lengths={"points": longest})


def model(data):
    def apply(params, state, inputs, **_):
        points, lengths = inputs
        return points.sum(axis=1) / lengths[:, None] @ params["w"], state

    return Model(lambda key, x: ({"w": jax.random.normal(key, (3, 3))}, {}), apply)


def mix_the_means(key, batch, mixed=False):
    if not mixed:
        return batch
    means = batch["points"].sum(axis=1, keepdims=True) / batch["points_length"][:, None, None]
    blend = mixup(key, {"points": means, "label": batch["label"]}, 1.0)
    return {**blend, "points_length": jnp.ones_like(batch["points_length"])}


workload = Workload(
    data=data,
    model=model,
    task=classification(inputs=("points", "points_length")),
    batch_augment=mix_the_means,
    budget=64,
    batch_size=16,
    buffer_size=32,
    eval_every=4,
    eval_batch_size=8,
    buckets={"points": (3, 6)},
)
