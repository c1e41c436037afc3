"""Text from TensorFlow Datasets, tokenized as it is read: C4 is too large to copy first."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass

import grain
import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.dataset import HOLD_OUT_SHARE, Data, hold_out_note
from echo_bench.data.splits import Chunks, OnClock, Reading, Split, read_ahead
from echo_bench.data.text.documents import MAX_LINE_CHARACTERS
from echo_bench.data.text.options import TextOptions, sampled_note
from echo_bench.data.text.passages import Passage, passages, take
from echo_bench.data.text.tokens import examples
from echo_bench.data.text.vocabulary import (
    Vocabulary,
    load_vocabulary,
    sample_characters,
    vocabulary_path,
)
from echo_bench.data.tfds.dataset import Dataset, Records
from echo_bench.data.tfds.prepare import import_tfds
from echo_bench.errors import InputError

_RECORDS_A_TASK = 32
_log = logging.getLogger(__name__)


@dataclass
class _Texts:
    """The text of some of a split's records."""

    records: Records
    indices: range
    field: str
    skip_unreadable: bool
    skipped: set[int] = dataclasses.field(default_factory=set)

    def passages(self, indices: Iterable[int]) -> Iterator[Passage]:
        return passages(self._read(int(index)) for index in indices)

    def head(self, characters: int, most_records: int) -> tuple[list[Passage], int]:
        """The first whole records that reach a number of characters, and how many they are."""
        found: list[Passage] = []
        count = 0
        while characters > 0 and count < most_records:
            for passage in self.passages([self.indices[count]]):
                found.append(passage)
                characters -= len(passage.text)
            count += 1
        return found, count

    def _read(self, index: int) -> str:
        try:
            return self._decode(index)
        except InputError as error:
            if not self.skip_unreadable:
                raise InputError(
                    f"{error} To leave such records out, add --set skip_unreadable=true."
                ) from error
            if index not in self.skipped:
                self.skipped.add(index)
                _log.warning("Skipped unreadable records: %d. %s", len(self.skipped), error)
            return ""

    def _decode(self, index: int) -> str:
        raw = self.records[index][self.field]
        if len(raw) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"Record {index} of {self.records.name} is over the limit of "
                f"{MAX_LINE_CHARACTERS:,} bytes."
            )
        try:
            return raw.decode()
        except UnicodeDecodeError as error:
            raise InputError(f"Record {index} of {self.records.name} is not UTF-8.") from error


class _Tokenized(Split):
    """Shuffled records, each as the examples that it fills. Their number is not known ahead."""

    def __init__(self, texts: _Texts, vocabulary: Vocabulary, length: int) -> None:
        self._texts = texts
        self._vocabulary = vocabulary
        self._length = length
        self._indices = grain.MapDataset.range(texts.indices.start, texts.indices.stop)

    def stream(self, reading: Reading) -> Chunks:
        order = self._indices.seed(reading.seed).shuffle().repeat()[reading.shard :: reading.shards]
        return self._read(order, reading.chunk_size, reading.workers, reading.on_clock)

    def one_pass(self, chunk_size: int, workers: int = 0) -> Iterator[Batch]:
        return self._read(self._indices, chunk_size, workers, nullcontext)

    def _read(self, order: grain.MapDataset, size: int, workers: int, on_clock: OnClock) -> Chunks:
        def tokenize(indices: list[int]) -> list[np.ndarray]:
            with on_clock():
                return list(examples(self._texts.passages(indices), self._vocabulary, self._length))

        tasks = order.batch(_RECORDS_A_TASK, batch_fn=list).map(tokenize)
        with closing(read_ahead(tasks, workers)) as results:
            for rows in (rows for result in results for rows in result):
                for start in range(0, len(rows), size):
                    yield {"tokens": rows[start : start + size]}


def load_records(dataset: Dataset, options: TextOptions) -> Data:
    """A TFDS data set's text. TFDS shuffles when it prepares, so the first records are a sample."""
    field = _text_field(dataset, options.text_field)
    used = {split: x for split, x in dataset.by_split().items() if split != "test"}
    records = used["train"]
    total = len(records)
    train = _Texts(records, range(total), field, options.skip_unreadable)
    if given := used.get("validation"):
        texts = _Texts(given, range(len(given)), field, options.skip_unreadable)
        validation, count = texts.head(options.validation_characters, len(given))
        notes = [] if count == len(given) else [sampled_note(count, len(given), "records")]
    else:
        most = max(round(total * HOLD_OUT_SHARE), 1)
        validation, count = train.head(options.validation_characters, most)
        train.indices = range(count, total)
        notes = [hold_out_note(count, total, "records")]
    opening = take(train.passages(train.indices), 100_000)
    if not validation or not opening:
        raise InputError(f"{dataset.name} holds too little text to train and to validate on.")

    size, length = options.vocabulary_size, options.sequence_length
    # The data set's own fingerprint knows only its sizes.
    source = repr((dataset.fingerprint, field, train.indices, opening))
    vocabulary = load_vocabulary(
        source,
        size,
        lambda: [x.text for x in take(train.passages(train.indices), sample_characters(size))],
    )
    return Data(
        train=_Tokenized(train, vocabulary, length),
        validation={"tokens": np.concatenate(list(examples(validation, vocabulary, length)))},
        info=options.info(vocabulary_path(source, size)),
        notes=notes + dataset.notes(used),
        sources={split: used.get(split, records).name for split in ("train", "validation")},
        fingerprint=f"records {dataset.fingerprint}, vocabulary {vocabulary.fingerprint}",
    )


def _text_field(dataset: Dataset, wanted: str) -> str:
    text = import_tfds().features.Text
    fields = sorted(name for name, kind in dataset.features.items() if isinstance(kind, text))
    if wanted in fields:
        return wanted
    if wanted == "text" and len(fields) == 1:
        return fields[0]
    remedy = f"Choose one of {fields} with --set text_field=NAME" if fields else "Give text data"
    raise InputError(f"{dataset.name} has no text feature {wanted!r}. {remedy}.")
