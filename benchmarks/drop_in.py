"""The rate of `echo` around a PyTorch DataLoader: with costly augmentation, and with none needed.

python -m benchmarks.drop_in
"""

import hashlib
import io
import random
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, get_worker_info

from echo_bench import echo

FACTOR, WORKERS, BATCH, PHOTOS, ROUNDS = 4, 4, 32, 256, 7
# A loader that keeps up: an example's shape, the batch, the batches, and the seconds of a step.
FAST = {"small": ((3, 32, 32), 128, 100, 0.01), "large": ((3, 224, 224), 32, 40, 0.05)}


class Photos(Dataset):
    def __init__(self, side: int) -> None:
        noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((side, side)).save(file := io.BytesIO(), "JPEG")
        self._content = file.getvalue()

    def __len__(self) -> int:
        return PHOTOS

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return Image.open(io.BytesIO(self._content)).convert("RGB"), index


def augment(example: tuple[Image.Image, int]) -> tuple[torch.Tensor, int]:
    image = example[0].resize((176, 176)).rotate(random.uniform(-30, 30), Image.Resampling.BILINEAR)
    image = ImageEnhance.Color(image).enhance(random.uniform(0.5, 1.5))
    image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))
    return torch.from_numpy(np.array(image)), example[1]


class ByHand(IterableDataset):
    """Each worker echoes its share of the photos through a shuffle buffer, and then augments."""

    def __init__(self, photos: Photos) -> None:
        self._photos = photos

    def __iter__(self) -> Iterator[Any]:
        photos, worker, buffer = self._photos, get_worker_info(), []
        assert worker
        for index in range(worker.id, PHOTOS, worker.num_workers):
            buffer += [photos[index]] * FACTOR
            while len(buffer) > 4 * BATCH:
                yield augment(buffer.pop(random.randrange(len(buffer))))
        yield from map(augment, buffer)


def rate(batches: Iterable[Any], step_seconds: float = 0) -> float:
    start, count = time.perf_counter(), 0
    for batch in batches:
        count += len(batch[0])
        if step_seconds:
            time.sleep(step_seconds)
    return count / (time.perf_counter() - start)


def compare(name: str, theirs: Any, ours: Any, step_seconds: float = 0) -> None:
    """The two take turns, so that a change in the machine's speed hits both."""
    turns = [[rate(x, step_seconds) for x in (theirs, ours)] for _ in range(ROUNDS + 1)]
    # The first turn starts the workers.
    rates = np.array(turns[1:])
    ratios = rates[:, 1] / rates[:, 0]
    print(
        f"{name}: {np.median(rates[:, 0]):,.0f} examples a second, and echo has "
        f"{np.median(ratios):.3f} of that ({ratios.min():.3f} to {ratios.max():.3f})",
        flush=True,
    )


def main() -> None:
    for side in (128, 256):
        options = {"num_workers": WORKERS, "persistent_workers": True}
        loader = DataLoader(photos := Photos(side), BATCH, shuffle=True, **options)
        ours = echo(loader, FACTOR, augment=augment)
        compare(f"{side} pixels, by hand", DataLoader(ByHand(photos), BATCH, **options), ours)
    views = [hashlib.sha1(x.numpy()).digest() for images, _ in ours for x in images]
    print(f"{len(set(views)):,} of {len(views):,} views differ")
    for name, (shape, size, count, seconds) in FAST.items():
        data = TensorDataset(torch.rand(size * count, *shape), torch.arange(size * count))
        for workers in (0, 2):
            loader = DataLoader(data, size, shuffle=True, num_workers=workers)
            with echo(loader) as ours:
                compare(f"auto, {name}, {workers} workers", loader, ours, seconds)
                print(f"    its factor is {ours.summary().factor:.2f}")


if __name__ == "__main__":
    main()
