"""Text in record files, tokenized as it is read: C4 is too large to copy first."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.dataset import HOLD_OUT_SHARE, Data, hold_out_note
from echo_bench.data.records.decoding import Skipping
from echo_bench.data.records.file import Record
from echo_bench.data.records.files import RecordFiles
from echo_bench.data.records.finding import RecordSet, field_among
from echo_bench.data.records.stream import InRecords
from echo_bench.data.splits import Split
from echo_bench.data.text.by_index import ByIndex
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


@dataclass(frozen=True)
class _Tokenizer:
    field: str
    vocabulary: Path
    length: int

    def one(self, record: Record, name: str) -> str:
        return _text(record, self.field, name)

    def join(self, decoded: list[str]) -> Batch:
        rows = list(examples(passages(decoded), _vocabulary(self.vocabulary), self.length))
        return {"tokens": np.concatenate(rows)} if rows else {}


@dataclass(frozen=True)
class _Texts:
    """The text of some records, in the order of their files."""

    files: RecordFiles
    field: str
    skipping: Skipping

    def documents(self) -> Iterator[str]:
        with closing(self.files.in_order(workers=1)) as blocks:
            for record in (x for _, records in blocks for x in records.each()):
                try:
                    yield _text(record.parse(), self.field, record.name)
                except InputError as error:
                    self.skipping.add([str(error)])
                    yield ""

    def head(self, characters: int, most_records: int | None) -> tuple[list[Passage], int]:
        """The first whole records that reach a number of characters, and how many they are."""
        found, count = list[Passage](), 0
        for document in itertools.islice(self.documents(), most_records):
            found += (new := list(passages([document])))
            count += 1
            if (characters := characters - sum(len(x.text) for x in new)) <= 0:
                break
        return found, count


def load_tfds(dataset: Dataset, options: TextOptions, order: str) -> Data:
    options = replace(options, text_field=_text_feature(dataset, options.text_field))
    used = {split: x for split, x in dataset.by_split().items() if split != "test"}
    by_index = None if used["train"].reads_blocks(order) else used["train"]
    return load_records(dataset.record_set(used), options, by_index)


def load_records(found: RecordSet, options: TextOptions, by_index: Records | None = None) -> Data:
    """Record files are shuffled when they are written, so their first records are a sample."""
    files, counts, field = found.splits["train"], found.counts or {}, options.text_field
    if not counts:
        usual = [field, "txt"] if field == "text" else [field]
        remedy = "Choose one with --set text_field=NAME."
        field = field_among(files.head(1)[0], usual, "text", found.name, remedy)
    files, skipping, held = files.using(field), Skipping(options.skip_unreadable), 0
    if given := found.splits.get("validation"):
        texts = _Texts(given.using(field), field, skipping)
        validation, count = texts.head(options.validation_characters, None)
        notes = _sampled_notes(validation, count, counts.get("validation"), options)
    else:
        total = counts.get("train") or files.estimated_count
        most = max(round(total * HOLD_OUT_SHARE), 1)
        validation, held = _Texts(files, field, skipping).head(options.validation_characters, most)
        files = files.divided(held)[1]
        unit = "records" if counts else "or so records"
        notes = [hold_out_note(held, total, unit)]
    train, size = _Texts(files, field, skipping), options.vocabulary_size
    opening = take(passages(train.documents()), 100_000)
    if not validation or not opening:
        raise InputError(f"{found.name} holds too little text to train and to validate on.")

    # The data set's own fingerprint knows only its sizes.
    indices = range(held, counts.get("train", 0))
    source = repr((found.fingerprint, field, indices, opening))
    vocabulary = load_vocabulary(
        source,
        size,
        lambda: [x.text for x in take(passages(train.documents()), sample_characters(size))],
    )
    tokenizer = _Tokenizer(field, vocabulary_path(source, size), options.sequence_length)
    in_blocks = InRecords(files, tokenizer, skipping)
    split: Split = ByIndex(by_index, indices, tokenizer, skipping) if by_index else in_blocks
    rows = examples(validation, vocabulary, options.sequence_length)
    return Data(
        train=split,
        streamed=None if by_index else in_blocks.remote(),
        validation={"tokens": np.concatenate(list(rows))},
        info=options.info(tokenizer.vocabulary),
        notes=[*notes, *found.notes],
        sources={x: found.sources.get(x, found.sources["train"]) for x in ("train", "validation")},
        fingerprint=f"records {found.fingerprint}, vocabulary {vocabulary.fingerprint}",
    )


def _sampled_notes(
    used: list[Passage], count: int, total: int | None, options: TextOptions
) -> list[str]:
    if total:
        return [] if count == total else [sampled_note(count, total, "records")]
    if sum(len(passage.text) for passage in used) < options.validation_characters:
        return []
    return [f"Validation uses its first {count:,} records. Raise validation_characters for more."]


def _text(record: Record, field: str, name: str) -> str:
    raw, name = record.get(field), name[0].upper() + name[1:]
    if not isinstance(raw, bytes | str):
        raise InputError(f"{name} has no text in {field!r}.")
    if len(raw) > MAX_LINE_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_LINE_CHARACTERS:,} bytes.")
    try:
        return raw if isinstance(raw, str) else raw.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8.") from error


@lru_cache(4)
def _vocabulary(path: Path) -> Vocabulary:
    return Vocabulary(path.read_bytes())


def _text_feature(dataset: Dataset, wanted: str) -> str:
    text = import_tfds().features.Text
    fields = sorted(name for name, kind in dataset.features.items() if isinstance(kind, text))
    if wanted in fields:
        return wanted
    if wanted == "text" and len(fields) == 1:
        return fields[0]
    remedy = f"Choose one of {fields} with --set text_field=NAME" if fields else "Give text data"
    raise InputError(f"{dataset.name} has no text feature {wanted!r}. {remedy}.")
