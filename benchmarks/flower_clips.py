"""Makes H.264 clips from photos in class folders, each a slow pan and zoom over one photo.

python -m benchmarks.flower_clips PHOTOS OUT [--frames 48] [--size 224]

They cost a decoder what filmed clips of their size do, or less. Their motion tells nothing.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image


def make_clip(photo: Path, out: Path, seed: int, frames: int = 48, size: int = 224) -> None:
    image, random = Image.open(photo).convert("RGB"), np.random.default_rng(seed)
    sides = min(image.size) * random.uniform(0.8, 1, (2, 1))
    corners = (image.size - sides) * random.random((2, 2))
    out.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(out), "w") as container:
        options = {"preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", 24, options, width=size, height=size)
        first, last = np.hstack([corners, corners + sides])
        for box in np.linspace(first, last, frames):
            shown = image.resize((size, size), Image.Resampling.BILINEAR, tuple(box))
            container.mux(stream.encode(av.VideoFrame.from_image(shown)))
        container.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--frames", type=int, default=48)
    parser.add_argument("--size", type=int, default=224)
    asked = parser.parse_args()
    photos = sorted(asked.photos.glob("*/*.jpg"))
    clips = [asked.out / x.relative_to(asked.photos).with_suffix(".mp4") for x in photos]
    with ProcessPoolExecutor() as pool:
        make = partial(make_clip, frames=asked.frames, size=asked.size)
        list(pool.map(make, photos, clips, range(len(photos))))
    print(f"Made {len(clips):,} clips in {asked.out}.")


if __name__ == "__main__":
    main()
