"""scikit-learn's 8x8 digits and a dense 64-128-10 network. Needs no download."""

from typing import Any

import jax
import numpy as np
from flax import nnx
from sklearn.datasets import load_digits

from echo_bench import Data, InputError, Workload
from echo_bench.data.shift import shift
from echo_bench.models.dense import Dense


def data(path: str | None) -> Data:
    if path is not None:
        raise InputError("The digits come with scikit-learn. Leave out --data.")
    digits = load_digits()
    images, labels = digits.images.astype(np.uint8), digits.target.astype(np.int32)
    train, validation = np.split(np.random.RandomState(0).permutation(len(labels)), [1297])
    return Data(
        train={"image": images[train], "label": labels[train]},
        validation={"image": images[validation], "label": labels[validation]},
    )


def model(data: Data, rngs: nnx.Rngs, dtype: Any, width: int = 128) -> nnx.Module:
    return Dense((8, 8), len(data.classes), width=width, white=16, dtype=dtype, rngs=rngs)


def augment(key: jax.Array, example: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {**example, "image": shift(key, example["image"], 1)}


workload = Workload(
    data=data,
    model=model,
    augment=augment,
    target=0.94,
    budget=32_000,
    batch_size=64,
    buffer_size=256,
    eval_every=10,
    eval_batch_size=512,
    steps_per_call=10,
)
