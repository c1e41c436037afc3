"""Builds real TFDS data sets on disk, without TensorFlow and without the network."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

from echo_bench.data.tfds.prepare import builder_class, import_tfds

tfds = import_tfds()


def encode(pixels, file_format="PNG", **options):
    """An array or a Pillow image as a file's bytes. TFDS needs TensorFlow to encode an array."""
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def features_of(name):
    """The feature layout that TFDS's own builder declares for `dataset[/config]`.

    COCO's builder needs TensorFlow for this.
    """
    dataset, _, config = name.partition("/")
    return builder_class(dataset)(config=config or None).info.features


def build_tfds(
    root,
    name,
    features,
    splits,
    *,
    version="1.0.0",
    supervised_keys=None,
    shards=2,
):
    """Prepares `dataset[/config]` under `root` as ArrayRecord, and returns its version folder.

    `features` is a `FeaturesDict` or a dict of features, and `splits` maps each split's name to a
    list of examples, with images as bytes. The examples keep their order.
    """
    dataset, _, config = name.partition("/")
    layout = tfds.features.FeaturesDict(features) if isinstance(features, dict) else features

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = dataset
        VERSION = tfds.core.Version(version)
        BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=config)] if config else []

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self,
                features=layout,
                supervised_keys=supervised_keys,
                disable_shuffling=True,
            )

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            return enumerate(rows)

    builder = Builder(data_dir=root, file_format="array_record")
    count = min(shards, *map(len, splits.values()))
    settings = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=count)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        builder.download_and_prepare(download_config=settings)
    return Path(builder.data_dir)
