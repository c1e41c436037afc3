"""Checks, splits and tokenizes text files once, into a cache that later runs map into memory."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from echo_bench import machine
from echo_bench.data.cache import cache_folder, digest
from echo_bench.data.dataset import HOLD_OUT_SHARE, Data, hold_out_note
from echo_bench.data.progress import Progress
from echo_bench.data.summary import listed
from echo_bench.data.text.documents import DocumentReader
from echo_bench.data.text.files import TextFiles, find_text_files
from echo_bench.data.text.options import TextOptions, sampled_note
from echo_bench.data.text.passages import Passage, Sample, passages, take
from echo_bench.data.text.tokens import TokenFile, examples, separate_examples, write_tokens
from echo_bench.data.text.vocabulary import load_vocabulary, sample_characters, vocabulary_path
from echo_bench.errors import InputError
from echo_bench.storage.files import drafting, write_bytes

# Raise this when the same files and options come to give other tokens.
_FORMAT = 2
_log = logging.getLogger(__name__)


@dataclass
class _Survey:
    """What one pass over a split's files finds."""

    files: Sequence[Path]
    for_validation: Sample
    for_vocabulary: Sample
    characters: int = 0


def load_corpus(path: Path, options: TextOptions) -> Data:
    """The text in a file or folder. It is read again only when a file or an option changes."""
    files = find_text_files(path)
    stamps = [[_stamp(file) for file in split] for split in (files.train, files.validation)]
    folder = cache_folder() / "tokens" / digest([(_FORMAT, options, stamps)], 24)
    try:
        if not folder.exists():
            with drafting(folder) as draft:
                _tokenize(path, files, options, draft)
    except OSError as error:
        # If it is there, another worker finished the same folder first.
        if not folder.exists():
            raise InputError(
                f"Cannot write tokens to {folder.parent}: {error.strerror}. "
                "Set ECHO_BENCH_CACHE to a folder that has room."
            ) from error
    facts = json.loads((folder / "facts.json").read_text())
    return Data(
        train=TokenFile(folder / "train", facts["dtype"], options.sequence_length),
        validation=TokenFile(folder / "validation", facts["dtype"], options.sequence_length),
        info=options.info(cache_folder() / facts["vocabulary"]),
        notes=(*files.notes, *facts["notes"]),
        fingerprint=facts["fingerprint"],
        sources={
            "train": _shown(files.train, path),
            "validation": _shown(files.validation, path) or "the training text",
        },
    )


def _shown(files: Sequence[Path], root: Path) -> str:
    return listed([file.name if file == root else file.relative_to(root) for file in files])


def _stamp(file: Path) -> tuple[Any, ...]:
    if not os.access(file, os.R_OK):
        return (str(file.absolute()),)
    status = file.stat()
    return str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _tokenize(path: Path, files: TextFiles, options: TextOptions, folder: Path) -> None:
    read = DocumentReader(options.encoding, options.text_field)
    skipped: list[str] = []
    train = _survey(files.train, read, options, skipped)
    given = _survey(files.validation, read, options, skipped)
    notes = [_skipped_note(skipped)] if skipped else []
    held: set[int] = set()
    if not files.validation:
        validation = _hold_out(train, options.validation_characters)
        held = {passage.rank for passage in validation}
        notes.append(hold_out_note(_characters(validation), train.characters, "characters"))
    elif given.characters > options.validation_characters:
        validation = list(given.for_validation.by_rank().values())
        notes.append(sampled_note(_characters(validation), given.characters, "characters"))
    else:
        validation = list(_without(held, given.files, read))
    sample = [x.text for rank, x in train.for_vocabulary.by_rank().items() if rank not in held]
    if not sample or not validation:
        problem = f"{path} holds too little text to train and to validate on. Give more."
        raise InputError(f"{problem} {_skipped_note(skipped)}" if skipped else problem)

    source = hashlib.sha256(json.dumps(sample).encode()).hexdigest()
    vocabulary = load_vocabulary(source, options.vocabulary_size, lambda: sample)
    length, threads = options.sequence_length, machine.threads()
    kept = _without(held, train.files, read)
    hashes = [
        write_tokens(folder / "train", examples(kept, vocabulary, length, threads)),
        write_tokens(folder / "validation", separate_examples(validation, vocabulary, length)),
    ]
    model = vocabulary_path(source, options.vocabulary_size).relative_to(cache_folder())
    facts = {
        "dtype": vocabulary.dtype.name,
        "vocabulary": str(model),
        "notes": notes,
        "fingerprint": f"tokens {'-'.join(hashes)}, vocabulary {vocabulary.fingerprint}",
    }
    write_bytes(folder / "facts.json", json.dumps(facts).encode())


def _survey(
    files: Sequence[Path], read: DocumentReader, options: TextOptions, skipped: list[str]
) -> _Survey:
    survey = _Survey(
        files,
        Sample(options.validation_characters),
        Sample(sample_characters(options.vocabulary_size), highest=True),
    )
    readable, tainted = [], False
    progress = Progress()
    for file in files:
        before = survey.characters
        try:
            for passage in _passages(file, read, progress, "Checked"):
                rank = passage.rank
                survey.for_validation.add(rank, passage)
                survey.for_vocabulary.add(rank, passage)
                survey.characters += len(passage.text)
            readable.append(file)
        except InputError as error:
            if not options.skip_unreadable:
                raise InputError(
                    f"{error} To leave such files out, add --set skip_unreadable=true."
                ) from error
            skipped.append(str(error))
            tainted |= survey.characters > before
    survey.files = readable
    # The readable start of a skipped file is in the samples by now, so they are drawn again.
    return _survey(readable, read, options, skipped) if tainted else survey


def _passages(file: Path, read: DocumentReader, progress: Progress, verb: str) -> Iterator[Passage]:
    for passage in passages(read(file)):
        if progress.add(len(passage.text)):
            _log.info("%s %s characters, now in %s", verb, f"{progress.done:,}", file)
        yield passage


def _hold_out(train: _Survey, most: int) -> list[Passage]:
    lowest = list(train.for_validation.by_rank().values())
    # A text that repeats itself has few distinct passages, and one must stay for training.
    return take(lowest[:-1] or lowest, min(HOLD_OUT_SHARE * train.characters, most))


def _characters(sample: Sequence[Passage]) -> int:
    return sum(len(passage.text) for passage in sample)


def _without(held: set[int], files: Sequence[Path], read: DocumentReader) -> Iterator[Passage]:
    """The passages that are not held out. A document whose end is held out ends before it."""
    progress = Progress()
    for file in files:
        inside = False
        for passage in _passages(file, read, progress, "Tokenized"):
            if not held or passage.rank not in held:
                yield passage
                inside = not passage.last
            elif passage.last and inside:
                yield Passage("", True)
                inside = False


def _skipped_note(errors: Sequence[str]) -> str:
    files = "file" if len(errors) == 1 else "files"
    more = [f"And {len(errors) - 5:,} more."] if len(errors) > 5 else []
    return " ".join([f"Skipped {len(errors):,} unreadable {files}.", *errors[:5], *more])
