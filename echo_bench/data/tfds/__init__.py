"""Data sets that TensorFlow Datasets (TFDS) prepared: finding, preparing and reading them."""

from echo_bench.data.tfds.dataset import open_dataset
from echo_bench.data.tfds.prepare import NotPrepared

__all__ = ["NotPrepared", "open_dataset"]
