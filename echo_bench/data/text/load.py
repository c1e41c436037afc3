"""Loads text, from files or from TensorFlow Datasets, as examples `{"tokens": ...}`."""

from collections.abc import Callable
from pathlib import Path

from echo_bench.data.dataset import Data
from echo_bench.data.records.finding import DESCRIPTION, find_records
from echo_bench.data.split_names import choosing_splits
from echo_bench.data.text.corpus import load_corpus
from echo_bench.data.text.in_records import load_records, load_tfds
from echo_bench.data.text.options import TextOptions
from echo_bench.data.tfds.dataset import find_data, is_prepared


def text_data(
    default_tfds_name: str | None,
    *,
    vocabulary_size: int,
    sequence_length: int,
    validation_characters: int,
) -> Callable[..., Data]:
    """A workload's `data`. Its options are `splits`, `record_order` and those of `TextOptions`."""

    def data(
        path: str | None,
        vocabulary_size: int = vocabulary_size,
        sequence_length: int = sequence_length,
        validation_characters: int = validation_characters,
        text_field: str = "text",
        encoding: str = "utf-8",
        skip_unreadable: bool = False,
        splits: str | None = None,
        record_order: str = "auto",
    ) -> Data:
        options = TextOptions(
            vocabulary_size=vocabulary_size,
            sequence_length=sequence_length,
            validation_characters=validation_characters,
            text_field=text_field,
            encoding=encoding,
            skip_unreadable=skip_unreadable,
        )
        with choosing_splits(splits):
            return load_text(path, default_tfds_name, options, record_order)

    return data


def load_text(
    path: str | None,
    default_tfds_name: str | None,
    options: TextOptions,
    record_order: str = "index",
) -> Data:
    """The text at `path`: a file, a folder of files, or a TFDS name or folder.

    The vocabulary is learnt from the training text alone, and a test split is never read.
    `record_order` says how ArrayRecord is read: "index", "blocks", or by its size with "auto".
    """
    if path and not is_prepared(path) and (records := find_records(path)):
        return load_records(records, options)
    files = f"a text, JSON Lines or WET file, a folder of them, {DESCRIPTION}"
    if isinstance(found := find_data(path, default_tfds_name, files), Path):
        return load_corpus(found, options)
    return load_tfds(found, options, record_order)
