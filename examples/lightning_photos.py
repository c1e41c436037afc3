"""A Lightning job whose photos come from a slow server, without and with one line of echoing.

python -m examples.lightning_photos FOLDER_OF_CLASS_FOLDERS

It serves the folder itself, at a limited bandwidth. The seconds leave out validation.
"""

import argparse
import io
import json
import logging
import random
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import urlopen

import lightning
import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.throttled import serving
from echo_bench import echo

STORED_SIZE, SIZE, BATCH_SIZE = 40, 32, 32
Example = tuple[Any, int]


class Photos(Dataset):
    def __init__(self, url: str, files: list[tuple[str, int]], transform: Any = None) -> None:
        self.url, self.files, self.transform = url, files, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Example:
        name, label = self.files[index]
        with urlopen(f"{self.url}/{quote(name)}") as response:
            image = Image.open(io.BytesIO(response.read())).convert("RGB")
        example = ImageOps.fit(image, (STORED_SIZE, STORED_SIZE)), label
        return self.transform(example) if self.transform else example


def as_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.asarray(image, np.float32) / 127.5 - 1).permute(2, 0, 1)


def crop_and_flip(example: Example) -> Example:
    left, top = (random.randint(0, STORED_SIZE - SIZE) for _ in range(2))
    image = example[0].crop((left, top, left + SIZE, top + SIZE))
    return as_tensor(ImageOps.mirror(image) if random.random() < 0.5 else image), example[1]


def centre(example: Example) -> Example:
    return as_tensor(ImageOps.crop(example[0], (STORED_SIZE - SIZE) // 2)), example[1]


def make_loader(url: str, files: list[tuple[str, int]], factor: float | None) -> Any:
    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True, "drop_last": True}
    if factor is None:
        return DataLoader(Photos(url, files, crop_and_flip), BATCH_SIZE, **options)
    loader = DataLoader(Photos(url, files), BATCH_SIZE, **options)
    return echo(loader, factor, policy="fair", level="example", augment=crop_and_flip)


class Classifier(lightning.LightningModule):
    """Stops at the first validation that meets the target, and times all else."""

    def __init__(self, classes: int, target: float) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
        self.net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(64, classes)
        self.target, self.accuracy, self.seconds = target, 0.0, 0.0

    def training_step(self, batch: Any) -> torch.Tensor:
        return nn.functional.cross_entropy(self.head(self.net(batch[0])), batch[1])

    def validation_step(self, batch: Any) -> None:
        right = self.head(self.net(batch[0])).argmax(1) == batch[1]
        self.accuracy = right.float().mean().item()
        self.trainer.should_stop = self.accuracy >= self.target

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-3)

    def on_train_start(self) -> None:
        self.since = time.perf_counter()

    def on_validation_start(self) -> None:
        self.seconds += time.perf_counter() - self.since

    on_validation_end = on_train_start


def train(
    loader: Any, validation: Any, classes: int, asked: argparse.Namespace
) -> dict[str, float]:
    model = Classifier(classes, asked.target)
    # A share of an epoch is the same count of reads with and without echoing.
    trainer = lightning.Trainer(
        devices=1,
        max_epochs=asked.epochs,
        val_check_interval=0.25,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, loader, validation)
    reads = getattr(loader, "reads", trainer.global_step * BATCH_SIZE)
    counts = {"steps": trainer.global_step, "reads": reads}
    return {"accuracy": model.accuracy, "seconds": model.seconds, **counts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bandwidth", type=float, default=1e6, help="in bytes a second")
    parser.add_argument("--factor", type=float, default=4)
    parser.add_argument("--target", type=float, default=0.65)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    asked = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    classes = sorted(x for x in asked.folder.iterdir() if x.is_dir())
    files = [(f"{x.name}/{y.name}", i) for i, x in enumerate(classes) for y in sorted(x.iterdir())]
    held_out = files[::8]
    files = [x for i, x in enumerate(files) if i % 8]
    with serving(asked.folder) as server:
        validation = list(DataLoader(Photos(server.url, held_out, centre), len(held_out)))
        server.limit(asked.bandwidth)
        for seed in range(asked.seeds):
            for factor in (None, asked.factor):
                lightning.seed_everything(seed, verbose=False)
                loader = make_loader(server.url, files, factor)
                result = train(loader, DataLoader(validation, None), len(classes), asked)
                print(json.dumps({"seed": seed, "factor": factor, **result}), flush=True)


if __name__ == "__main__":
    main()
