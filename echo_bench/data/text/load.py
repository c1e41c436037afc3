"""Loads text, from files or from TensorFlow Datasets, as examples `{"tokens": ...}`."""

from collections.abc import Callable

from echo_bench.data.dataset import Data
from echo_bench.data.intake import Intake
from echo_bench.data.records.files import DESCRIPTION, find_records
from echo_bench.data.text.corpus import load_corpus
from echo_bench.data.text.in_records import load_records, load_tfds
from echo_bench.data.text.tokens import TextOptions
from echo_bench.data.tfds.dataset import open_data

_WANTED = f"text, JSON Lines, CSV or WET files, {DESCRIPTION}, or TFDS data"


def text_data(
    default_tfds_name: str | None,
    *,
    vocabulary_size: int,
    sequence_length: int,
    validation_characters: int,
) -> Callable[..., Data]:
    """A workload's `data`. The vocabulary is learnt from the training text alone."""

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
        options = TextOptions(vocabulary_size, sequence_length, validation_characters, text_field)
        intake = Intake(_WANTED, "files", splits, skip_unreadable, encoding)
        if dataset := open_data(intake, path, default_tfds_name):
            return load_tfds(intake, dataset, options, record_order)
        if records := find_records(intake):
            return load_records(intake, records, options)
        return load_corpus(intake, options)

    return data
