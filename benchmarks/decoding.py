"""Decodes photos on one core and on two, in echo-bench, tf.data and PyTorch's DataLoader.

python -m benchmarks.decoding FOLDER_OF_PHOTOS    (needs the `benchmarks` extra)

Each reads the same JPEG files of 500 x 375 with its own decoder, scales them to 256 x 256 with a
bilinear filter, and gives batches of 64. Each run is a process that is held to its cores.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.record_files import photos, rate

SIZE, BATCH_SIZE, PHOTOS, ROUNDS = 256, 64, 2000, 3


def ours(folder: Path, cores: int) -> Iterator[Any]:
    from echo_bench.data.images import load_images
    from echo_bench.data.splits import Reading, as_split

    train = load_images(str(folder), None, SIZE, SIZE, keep_decoded=False, crop="whole").train
    return as_split(train).stream(Reading(0, BATCH_SIZE, workers=cores))


def tf_data(folder: Path, cores: int, antialias: bool = True) -> Iterator[Any]:
    import tensorflow as tf

    def decode(path: Any) -> dict[str, Any]:
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        image = tf.image.resize(image, (SIZE, SIZE), antialias=antialias)
        return {"image": tf.cast(image, tf.uint8)}

    paths = tf.data.Dataset.list_files(f"{folder}/*/*.jpg").repeat()
    return paths.map(decode, cores).batch(BATCH_SIZE).prefetch(2).as_numpy_iterator()


def data_loader(folder: Path, cores: int) -> Iterator[Any]:
    import torch
    import torchvision.transforms.v2

    torch.set_num_threads(1)
    resize = torchvision.transforms.v2.Resize((SIZE, SIZE))
    images = torchvision.datasets.ImageFolder(folder, resize, loader=torchvision.io.decode_image)
    endless = torch.utils.data.RandomSampler(images, num_samples=10**9)
    loader = torch.utils.data.DataLoader(
        images, BATCH_SIZE, sampler=endless, num_workers=cores if cores > 1 else 0
    )
    return ({"image": batch} for batch, _ in loader)


LOADERS: dict[str, Callable[[Path, int], Iterator[Any]]] = {
    "echo-bench": ours,
    "tf.data": tf_data,
    "tf.data, not antialiased": partial(tf_data, antialias=False),
    "DataLoader": data_loader,
}


def measure(name: str, folder: str, cores: int) -> float:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    done = subprocess.run(
        [sys.executable, "-m", __spec__.name, folder, "--only", name],
        preexec_fn=partial(os.sched_setaffinity, 0, allowed),
        stdout=subprocess.PIPE,
        check=True,
    )
    return float(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", choices=LOADERS, help="one run, on photos in class folders")
    arguments = parser.parse_args()
    if arguments.only:
        batches = LOADERS[arguments.only](arguments.photos, len(os.sched_getaffinity(0)))
        print(rate(batches, PHOTOS))
        return
    rates = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for number, photo in enumerate(photos(arguments.photos, PHOTOS)):
            Path(folder, str(photo["label"])).mkdir(exist_ok=True)
            Path(folder, str(photo["label"]), f"{number}.jpg").write_bytes(photo["image"])
        for _ in range(ROUNDS):
            for name in LOADERS:
                for cores in (1, 2):
                    rates[name, cores].append(measure(name, folder, cores))
    print("Loader | Photos a second on 1 core | On 2 cores | 2 / 1 | echo-bench on 2 / this")
    for name in LOADERS:
        one, two = (statistics.median(rates[name, cores]) for cores in (1, 2))
        against = statistics.median(rates["echo-bench", 2]) / two
        print(f"{name} | {one:,.0f} | {two:,.0f} | {two / one:.2f} | {against:.2f}")


if __name__ == "__main__":
    main()
