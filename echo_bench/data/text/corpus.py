"""Checks, splits and tokenizes text files once, into a cache that later runs map into memory."""

import hashlib
import itertools
import json
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from echo_bench import machine
from echo_bench.data.cache import Progress, cache_folder, digest
from echo_bench.data.checks import HOLD_OUT_SHARE, Checked, Unreadable
from echo_bench.data.dataset import READER_VERSION, Data
from echo_bench.data.intake import Files, Intake, fields_from
from echo_bench.data.listing import File
from echo_bench.data.text.documents import TABLES, DocumentReader, is_text
from echo_bench.data.text.passages import Passage, Sample, passages, take
from echo_bench.data.text.tokens import TextOptions, TokenFile, examples, write_tokens
from echo_bench.data.text.vocabulary import load_vocabulary, sample_characters, vocabulary_path
from echo_bench.errors import InputError
from echo_bench.storage.files import drafting, write_bytes

_DOCUMENTS = (".pdf", ".html", ".htm")
_SIZE_OF_NOTES = 10_000


@dataclass
class _Survey:
    """What one pass finds of a split. `files` has those with its text, and the split of each."""

    for_validation: Sample
    for_vocabulary: Sample
    files: dict[File, str] = field(default_factory=dict)
    characters: int = 0


def load_corpus(intake: Intake, options: TextOptions) -> Data:
    """The text in a file or folder. It is read again only when a file or an option changes."""
    folder = cache_folder() / "tokens" / digest([READER_VERSION, options, intake.key()], 24)
    try:
        if not folder.exists():
            with drafting(folder) as draft:
                _tokenize(intake, text_files(intake), options, draft)
    except OSError as error:
        # If it is there, another worker finished the same folder first.
        if not folder.exists():
            raise InputError(
                f"Cannot write tokens to {folder.parent}: {error.strerror}. "
                "Set ECHO_BENCH_CACHE to a folder that has room."
            ) from error
    fields = fields_from((folder / "fields.json").read_bytes())
    for split in ("train", "validation"):
        fields[split] = TokenFile(folder / split, fields[split], options.sequence_length)
    fields["info"] = options.info(cache_folder() / fields["info"])
    return Checked(**fields)


def text_files(intake: Intake) -> Files:
    files = intake.fitting(is_text)
    # C4's JSON Lines files end in .json.gz, but a plain .json or a table beside other text is
    # metadata, unless it is named for a split.
    records = [file for file in files if not file.has_suffix(*TABLES)]
    texts = (
        [file for file in records if not file.name.lower().endswith(".json")] or records or files
    )
    found = intake.by_split(texts)
    intake.not_read("Files of the test split", [file.name for file in found.pop("test", ())])
    others = intake.unread(lambda x: is_text(x) or x.has_suffix(".md", ".rst"))
    more = sum(x.size for x in others) > max(sum(x.size for x in texts), _SIZE_OF_NOTES)
    likely = {x for x in others if more or (is_text(x) and intake.splits.named(x.base))}
    intake.account(lambda x: x.has_suffix(*_DOCUMENTS) or x in likely)
    return found


def _tokenize(intake: Intake, files: Files, options: TextOptions, folder: Path) -> None:
    read, most = (
        DocumentReader(intake.encoding, options.text_field, intake.splits),
        options.validation_characters,
    )
    train, given = _survey(
        intake, read, {x: split for split in files for x in files[split]}, options
    )
    validation, held = list(given.for_validation.by_rank().values()), set[str]()
    if not given.characters and "validation" not in files:
        lowest = list(train.for_validation.by_rank().values())
        # A text that repeats itself has few distinct passages, and one must stay for training.
        validation = take(lowest[:-1] or lowest, min(HOLD_OUT_SHARE * train.characters, most))
        held = {passage.text for passage in validation}
        intake.held(_characters(validation), train.characters, unit="characters")
    elif given.characters > most:
        intake.notes.append(
            f"Validation uses a fixed {_characters(validation):,} of its split's "
            f"{given.characters:,} characters. Raise validation_characters to use more."
        )
    else:
        validation = list(_passages(read, given.files, "validation"))
    sample = [x.text for x in train.for_vocabulary.by_rank().values() if x.text not in held]
    if not sample or not validation:
        raise InputError(
            f"{intake.place} holds too little text to train and to validate on. Give more."
        )

    source = hashlib.sha256(json.dumps(sample).encode()).hexdigest()
    vocabulary = load_vocabulary(source, options.vocabulary_size, lambda: sample)
    length, unseen = options.sequence_length, {passage.text for passage in validation}
    kept = _without(held, unseen, _passages(read, train.files, "train"))
    # Passages that were sampled apart must not share a row.
    apart = (rows for passage in validation for rows in examples([passage], vocabulary, length))
    hashes = [
        write_tokens(folder / "train", examples(kept, vocabulary, length, machine.threads())),
        write_tokens(folder / "validation", apart),
    ]
    shared = _characters(passage for passage in validation if passage.text not in unseen)
    intake.overlap(shared, _characters(validation), "characters")
    intake.sources.setdefault("validation", intake.sources["train"])
    data = intake.data(
        **dict.fromkeys(("train", "validation"), vocabulary.dtype.name),
        info=str(vocabulary_path(source, options.vocabulary_size).relative_to(cache_folder())),
        fingerprint=f"tokens {'-'.join(hashes)}, vocabulary {vocabulary.fingerprint}",
    )
    write_bytes(folder / "fields.json", json.dumps(vars(data)).encode())


def _survey(
    intake: Intake, read: DocumentReader, files: dict[File, str], options: TextOptions
) -> tuple[_Survey, _Survey]:
    sizes = options.validation_characters, sample_characters(options.vocabulary_size)
    surveys = {
        x: _Survey(Sample(sizes[0]), Sample(sizes[1], highest=True))
        for x in ("train", "validation")
    }
    progress, sound, divided = Progress("Checked {} characters."), dict(files), False
    for file, own in files.items():
        try:
            for split, documents in _by_split(read, file, own):
                divided |= split != own
                if survey := surveys.get(split):
                    survey.files[file] = own
                    for passage in passages(documents):
                        survey.for_validation.add(rank := passage.rank, passage)
                        survey.for_vocabulary.add(rank, passage)
                        survey.characters += len(passage.text)
                        progress.add(len(passage.text))
        except InputError as error:
            intake.unreadable([Unreadable(file, error)])
            del sound[file]
    if sound == files:
        intake.notes += ["A field of the documents gives the splits."] if divided else []
        return surveys["train"], surveys["validation"]
    if 2 * sum(file.size for file in sound) < sum(file.size for file in files):
        raise InputError(f"Most of the text is in unreadable files, such as {min(intake.skipped)}.")
    # The readable start of a skipped file is in the samples by now, so they are drawn again.
    return _survey(intake, read, sound, options)


def _by_split(read: DocumentReader, file: File, own: str) -> Iterator[tuple[str, Iterator[str]]]:
    """Runs of documents of one split. A file that is held out is so whole."""
    runs = itertools.groupby(read(file.path), operator.itemgetter(1))
    return (((own == "train" and split) or own, (text for text, _ in run)) for split, run in runs)


def _passages(read: DocumentReader, files: dict[File, str], split: str) -> Iterator[Passage]:
    runs = (run for file, own in files.items() for run in _by_split(read, file, own))
    return passages(text for each, documents in runs if each == split for text in documents)


def _characters(sample: Iterable[Passage]) -> int:
    return sum(len(passage.text) for passage in sample)


def _without(held: set[str], unseen: set[str], source: Iterable[Passage]) -> Iterator[Passage]:
    """The passages that are not `held`, each of which leaves `unseen`.

    A document whose end is held out ends before it.
    """
    progress, inside = Progress("Tokenized {} characters."), False
    for passage in source:
        progress.add(len(passage.text))
        if passage.text not in held:
            unseen.discard(passage.text)
            yield passage
            inside = not passage.last
        elif passage.last and inside:
            yield Passage("", True)
            inside = False
