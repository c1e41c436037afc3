"""Data sets that TensorFlow Datasets (TFDS) prepared: finding, preparing and reading them."""

from echo_bench.data.tfds.dataset import Dataset, Records, is_tfds, open_dataset
from echo_bench.data.tfds.prepare import NotPrepared

__all__ = ["Dataset", "NotPrepared", "Records", "is_tfds", "open_dataset"]
