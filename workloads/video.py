"""Class folders of video clips and a small network, for a laptop. Decoding is what is slow.

A read is a whole clip, and each use of it takes another window and crop. The target is for the
clips that benchmarks/flower_clips.py makes from photos. Other clips need a target of their own.
"""

from typing import Any

import jax
import numpy as np
from flax import nnx

from echo_bench import Data, Workload
from echo_bench.data.video import load_clips
from echo_bench.models.layers import Dropout, Network

STORED_FRAMES, FRAMES = 24, 8
STORED_SIZE, SIZE = 40, 32
Example = dict[str, np.ndarray]


def data(
    path: str | None,
    keep_decoded: bool = True,
    skip_unreadable: bool = False,
    splits: str | None = None,
) -> Data:
    reading: dict[str, Any] = {"keep_decoded": keep_decoded, "skip_unreadable": skip_unreadable}
    return load_clips(path, STORED_FRAMES, STORED_SIZE, splits=splits, **reading)


class Model(Network):
    """Embeds tubes of 4 x 4 pixels through the window, and convolves over them."""

    def __init__(self, classes: int, width: int, dtype: Any, rngs: nnx.Rngs) -> None:
        self.tubes = nnx.Linear(FRAMES * 4 * 4 * 3, width, dtype=dtype, rngs=rngs)
        self.first = nnx.Conv(width, width, (3, 3), dtype=dtype, rngs=rngs)
        self.second = nnx.Conv(width, 2 * width, (3, 3), 2, dtype=dtype, rngs=rngs)
        self.head = nnx.Linear(2 * width, classes, rngs=rngs)

    def forward(self, video: jax.Array, dropout: Dropout) -> jax.Array:
        count, side = len(video), SIZE // 4
        tubes = video.reshape(count, FRAMES, side, 4, side, 12).transpose(0, 2, 4, 1, 3, 5)
        x = nnx.relu(self.tubes(tubes.reshape(count, side, side, -1) / 128 - 1))
        x = nnx.relu(self.second(x + nnx.relu(self.first(x))))
        return self.head(dropout(x.mean(axis=(1, 2), dtype="float32")))


def model(data: Data, rngs: nnx.Rngs, dtype: Any, width: int = 32) -> nnx.Module:
    return Model(len(data.classes), width, dtype, rngs)


def window(example: Example, start: int, top: int, left: int, direction: int = 1) -> Example:
    video = example["video"][start : start + FRAMES, top : top + SIZE, left : left + SIZE]
    return {**example, "video": video[:, :, ::direction]}


def host_augment(rng: np.random.Generator, example: Example, mirror: bool = True) -> Example:
    start, (top, left) = (
        rng.integers(STORED_FRAMES - FRAMES + 1),
        rng.integers(STORED_SIZE - SIZE + 1, size=2),
    )
    return window(example, int(start), top, left, -1 if mirror and rng.random() < 0.5 else 1)


def eval_transform(example: Example) -> Example:
    margin = (STORED_SIZE - SIZE) // 2
    return window(example, (STORED_FRAMES - FRAMES) // 2, margin, margin)


workload = Workload(
    data=data,
    model=model,
    host_augment=host_augment,
    eval_transform=eval_transform,
    target=0.555,
    budget=16_000,
    batch_size=32,
    buffer_size=256,
    eval_batch_size=128,
    optimizer="schedule_free_adamw",
    space="rate",
    hparams={"learning_rate": 0.005, "dropout_rate": None},
)
