"""Image classification: the formats of labelled images, decoding and augmentation."""

from echo_bench.data.images.load import load_images

__all__ = ["load_images"]
