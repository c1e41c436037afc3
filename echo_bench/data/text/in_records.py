"""Text in record files, tokenized as it is read: C4 is too large to copy first."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echo_bench.data import processes
from echo_bench.data.batch import Batch, count, in_chunks
from echo_bench.data.checks import Unreadable, tenth
from echo_bench.data.dataset import Data
from echo_bench.data.intake import Intake
from echo_bench.data.records.file import Record
from echo_bench.data.records.files import RecordFiles, RecordSet, compare_starts
from echo_bench.data.records.stream import Decoder, InRecords, decode_all
from echo_bench.data.splits import Chunks, Reading, Split
from echo_bench.data.splits.indexed import shuffled
from echo_bench.data.text.passages import Passage, passages, take
from echo_bench.data.text.tokens import TextOptions, examples
from echo_bench.data.text.vocabulary import (
    Vocabulary,
    load_vocabulary,
    sample_characters,
    vocabulary_path,
)
from echo_bench.data.tfds.dataset import Dataset, Records
from echo_bench.data.tfds.prepare import import_tfds
from echo_bench.errors import InputError
from echo_bench.text_files import MAX_LINE_CHARACTERS

_RECORDS_A_TASK, _TASKS_A_MARK = 32, 128


class _Tokenizer(NamedTuple):
    field: str
    vocabulary: Path
    length: int

    def one(self, record: Record, name: str) -> str:
        return _text(record, self.field, name)

    def join(self, decoded: list[str]) -> Batch:
        rows = list(examples(passages(decoded), _vocabulary(self.vocabulary), self.length))
        return {"tokens": np.concatenate(rows)} if rows else {}


class ByIndex(Split):
    """Each record gives the examples that it fills. `marks` counts them every 4,096 records."""

    def __init__(self, records: Records, indices: range, decoder: Decoder, intake: Intake) -> None:
        self._records, self._indices, self._decoder, self._intake = (
            records,
            indices,
            decoder,
            intake,
        )

    def prepare(self, workers: int) -> None:
        processes.start(workers)

    def one_part(self, part: int, parts: int, chunk_size: int, workers: int) -> Chunks:
        indices = self._indices[part::parts]
        tasks = (
            indices[at : at + _RECORDS_A_TASK] for at in range(0, len(indices), _RECORDS_A_TASK)
        )
        with closing(self._read(tasks, Reading(0, chunk_size, workers=workers))) as results:
            for found in results:
                yield from in_chunks(found, chunk_size)

    def _stream_before(self, reading: Reading, position: int) -> tuple[int, Chunks]:
        marks = self.marks.setdefault(f"{reading.seed} {reading.shard}/{reading.shards}", [0])
        mark = int(np.searchsorted(marks, position, "right")) - 1

        def stream(first: int, seen: int) -> Chunks:
            order = shuffled(self._indices, reading)
            starts = itertools.count(first * _RECORDS_A_TASK, _RECORDS_A_TASK)
            tasks = ([order[at] for at in range(x, x + _RECORDS_A_TASK)] for x in starts)
            with closing(self._read(tasks, reading)) as results:
                for done, found in enumerate(results, first + 1):
                    seen += count(found) if found else 0
                    if done == len(marks) * _TASKS_A_MARK:
                        marks.append(seen)
                    yield from in_chunks(found, reading.chunk_size)

        return marks[mark], stream(mark * _TASKS_A_MARK, marks[mark])

    def _read(self, tasks: Iterable[Iterable[int]], reading: Reading) -> Chunks:
        def tokenize(indices: Iterable[int]) -> Batch:
            with reading.on_clock():
                fetched = [self._fetch(int(index)) for index in indices]
                found, problems = processes.call(
                    reading.workers, decode_all, self._decoder, fetched
                )
            self._intake.unreadable(problems)
            return found

        return processes.in_threads(tokenize, tasks, reading.workers)

    def _fetch(self, index: int) -> "_Fetched":
        try:
            return _Fetched(self._records.name_of(index), self._records[index])
        except InputError as error:
            return _Fetched(self._records.name_of(index), error)


class _Fetched(NamedTuple):
    name: str
    outcome: Record | InputError

    def parse(self) -> Record:
        if isinstance(self.outcome, InputError):
            raise self.outcome
        return self.outcome


def load_tfds(intake: Intake, dataset: Dataset, options: TextOptions, order: str) -> Data:
    options = replace(options, text_field=_text_feature(dataset, options.text_field))
    used = dataset.by_split(intake, ("train", "validation"))
    by_index = None if used["train"].reads_blocks(order) else used["train"]
    return load_records(intake, dataset.record_set(used), options, by_index)


def load_records(
    intake: Intake, found: RecordSet, options: TextOptions, by_index: Records | None = None
) -> Data:
    """Record files are shuffled when they are written, so their first records are a sample."""

    def documents(files: RecordFiles) -> Iterator[str]:
        for record in files.each(workers=1):
            try:
                yield _text(record.parse(), field, record.name)
            except InputError as error:
                intake.unreadable([Unreadable(record.name, error)])
                yield ""

    intake.account()
    field, size, intake.unit = options.text_field, options.vocabulary_size, "records"
    if not found.counts:
        usual = [field, "txt"] if field == "text" else [field]
        field = found.field_among(usual, "text", "Choose one with --set text_field=NAME.")
    train, given = (x and x.using(field) for x in map(found.splits.get, ("train", "validation")))
    assert train
    most = None if given else tenth(total := found.count("train"), total)
    validation, taken, left = list[Passage](), 0, options.validation_characters
    for document in itertools.islice(documents(given or train), most):
        validation += (new := list(passages([document])))
        taken, left = taken + 1, left - sum(len(passage.text) for passage in new)
        if left <= 0:
            break
    if not given:
        held, train = train.divided(taken)
        intake.held(taken, total, ", the first ones")
    elif (held := given) and left <= 0 and taken != found.counts.get("validation"):
        intake.notes.append(
            f"Validation uses its first {taken:,} records. Raise validation_characters for more."
        )
    if not validation or not (opening := take(passages(documents(train)), 100_000)):
        raise InputError(f"{found.name} holds too little text to train and to validate on.")
    compare_starts(intake, train, held, field)

    # The data set's own fingerprint knows only its sizes.
    indices = range(0 if given else taken, found.counts.get("train", 0))
    source = repr((found.fingerprint, field, indices, opening))
    vocabulary = load_vocabulary(
        source,
        size,
        lambda: [x.text for x in take(passages(documents(train)), sample_characters(size))],
    )
    tokenizer = _Tokenizer(field, vocabulary_path(source, size), options.sequence_length)
    in_blocks = InRecords(train, tokenizer, intake)
    rows = examples(validation, vocabulary, options.sequence_length)
    return intake.data(
        train=ByIndex(by_index, indices, tokenizer, intake) if by_index else in_blocks,
        streamed=None if by_index else in_blocks.remote(),
        validation={"tokens": np.concatenate(list(rows))},
        info=options.info(tokenizer.vocabulary),
        fingerprint=f"records {found.fingerprint}, vocabulary {vocabulary.fingerprint}",
    )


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
