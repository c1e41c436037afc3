"""Loads parallel text as examples with a `source`, a `target` and a `reference`."""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echo_bench import machine
from echo_bench.data.batch import Batch
from echo_bench.data.cache import cached_arrays, digest
from echo_bench.data.dataset import Data, hold_out_groups, hold_out_note
from echo_bench.data.finding import find_files
from echo_bench.data.splits import Ragged
from echo_bench.data.splits.ragged import joined
from echo_bench.data.summary import Unreadable
from echo_bench.data.text.vocabulary import (
    END,
    UNIGRAM,
    Vocabulary,
    load_vocabulary,
    sample_characters,
    vocabulary_path,
)
from echo_bench.data.tfds.dataset import Dataset, find_data
from echo_bench.data.translation.pairs import WANTED, Pair, PairReader, unpacked
from echo_bench.errors import InputError

_SIDES = ("source", "target")
_PAIRS_AT_ONCE = 100_000


class _Corpus(NamedTuple):
    """`identity` stands for the content on any machine. `read` adds to the notes it is given."""

    identity: str
    sources: Mapping[str, str]
    read: Callable[[list[str]], dict[str, list[Pair]]]


def translation_data(
    longest: int,
    vocabulary_size: int,
    *,
    validation_sentences: int,
    tfds_names: Sequence[str | None] = (None, None),
) -> Callable[..., Data]:
    """A workload's `data`. `longest` is no option, since the task's beam search has it too."""

    def data(
        path: str | None,
        vocabulary_size: int = vocabulary_size,
        languages: Sequence[str] = ("de", "en"),
        validation_sentences: int = validation_sentences,
        encoding: str = "utf-8",
        skip_unreadable: bool = False,
        splits: str | None = None,
    ) -> Data:
        return load_translations(
            path,
            vocabulary_size,
            longest,
            tfds_names=tfds_names,
            languages=languages,
            validation_sentences=validation_sentences,
            encoding=encoding,
            skip_unreadable=skip_unreadable,
            splits=splits,
        )

    return data


def load_translations(
    path: str | None,
    vocabulary_size: int,
    longest: int,
    *,
    tfds_names: Sequence[str | None] = (None, None),
    languages: Sequence[str] = ("de", "en"),
    validation_sentences: int = 3000,
    encoding: str = "utf-8",
    skip_unreadable: bool = False,
    splits: str | None = None,
) -> Data:
    """Pairs of token rows that stop with an end token, padded to `longest`.

    `info` has `vocabulary_size`, `decode`, and as `references` the evaluated targets' own text.

    Args:
        path: A file or a folder of pairs, a zip archive of such, or TFDS data.
        vocabulary_size: The most pieces of the one vocabulary, which is learnt from both sides.
        longest: Pairs with more tokens on either side are left out and counted.
        tfds_names: The data set to train on without a `path`, and the one to evaluate on.
        languages: The source and the target, as in the files' names, or a table's columns.
        validation_sentences: The most sources to hold out, where there is no validation split.
        encoding: That of files that are not UTF-8.
        skip_unreadable: Leave out and count bad rows, instead of refusing the data.
        splits: Settles what names mean, as in `extra:validation,old:skip` or `ignore_names`.
    """
    if len(set(languages)) != 2 or min(longest, validation_sentences) < 1:
        raise InputError("Give two languages, as in de,en, and validation_sentences above 0.")
    reader = PairReader(languages, encoding, Unreadable("rows", skip_unreadable))
    if isinstance(found := find_data(path, tfds_names[0], WANTED), Path):
        corpus = _in_files(found, reader, splits)
    else:
        evaluated = find_data(path, tfds_names[1] or tfds_names[0], WANTED)
        assert isinstance(evaluated, Dataset)
        corpus = _in_tfds(found, evaluated, reader)
    notes: list[str] = []
    source = digest([corpus.identity, list(languages), validation_sentences, encoding])
    pairs = cache(lambda: _divided(corpus.read(notes), validation_sentences, notes))
    vocabulary = load_vocabulary(
        source, vocabulary_size, lambda: _sample(pairs()["train"], vocabulary_size), UNIGRAM
    )

    def encode() -> Batch:
        arrays = _encoded(pairs(), vocabulary, longest, notes)
        return arrays | {"notes": np.array([*notes, *reader.unreadable.notes])}

    key = [source, vocabulary.fingerprint, longest, skip_unreadable]
    arrays, lengths = cached_arrays("pairs", key, encode), dict.fromkeys(_SIDES, longest)
    by_split: dict[str, Batch] = {}
    for split, _, name in (x.partition("/") for x in arrays if "/" in x):
        by_split.setdefault(split, {})[name] = arrays[f"{split}/{name}"]
    return Data(
        **{split: Ragged(x, lengths) for split, x in by_split.items()},  # type: ignore[arg-type]
        info={
            "vocabulary": str(vocabulary_path(source, vocabulary_size, UNIGRAM)),
            "vocabulary_size": vocabulary_size,
            "decode": vocabulary.decode,
            "references": arrays["references"],
        },
        notes=tuple(arrays["notes"].tolist()),
        fingerprint=digest([vocabulary.fingerprint, arrays["references"].tolist()], 16),
        sources=corpus.sources,
    )


def _in_files(path: Path, reader: PairReader, splits: str | None) -> _Corpus:
    found = find_files(str(unpacked(path)), WANTED, reader.fits, splits)

    def content(file: Path) -> tuple[str, str]:
        with file.open("rb") as stream:
            return found.name(file), hashlib.file_digest(stream, "sha256").hexdigest()

    def read(notes: list[str]) -> dict[str, list[Pair]]:
        notes += found.notes
        return {split: list(reader.read(files, notes)) for split, files in found.files.items()}

    identity = digest((split, list(map(content, files))) for split, files in found.files.items())
    return _Corpus(identity, found.sources, read)


def _in_tfds(training: Dataset, evaluated: Dataset, reader: PairReader) -> _Corpus:
    used = evaluated.by_split() | {"train": training.by_split()["train"]}
    # A data set's own fingerprint knows only its sizes.
    opening = list(itertools.islice(reader.from_tfds(used["train"]), 100))
    return _Corpus(
        digest([training.fingerprint, evaluated.fingerprint, opening]),
        {split: records.name for split, records in used.items()},
        lambda notes: {split: list(reader.from_tfds(x)) for split, x in used.items()},
    )


def _divided(pairs: dict[str, list[Pair]], most: int, notes: list[str]) -> dict[str, list[Pair]]:
    """A sentence recurs with other translations, so neither side of a held pair is trained on."""
    if len(train := pairs["train"]) < 2:
        raise InputError(f"There are fewer than two pairs to train on. Give {WANTED}.")
    notes.append("The first pair translates {!r} into {!r}.".format(*(x[:40] for x in train[0])))
    if "validation" in pairs:
        return pairs
    held = list(itertools.compress(train, hold_out_groups([x for x, _ in train], most)))
    sources, targets = map(set, zip(*held, strict=True))
    rest = [pair for pair in train if pair[0] not in sources and pair[1] not in targets]
    notes.append(hold_out_note(len(held), len(train), "pairs"))
    if shared := len(train) - len(held) - len(rest):
        notes.append(f"Pairs left out, since a held pair has their translation: {shared:,}.")
    return pairs | {"train": rest, "validation": held}


def _sample(pairs: Sequence[Pair], size: int) -> list[str]:
    characters = sum(len(source) + len(target) for source, target in pairs)
    return [text for pair in pairs[:: characters // sample_characters(size) + 1] for text in pair]


def _encoded(
    pairs: Mapping[str, Sequence[Pair]], vocabulary: Vocabulary, longest: int, notes: list[str]
) -> Batch:
    """The arrays of each split, under names such as `train/source`, and the references."""
    arrays: Batch = {}
    references, long = list[str](), 0
    for split, each in pairs.items():
        if not each:
            raise InputError(f"The {split} split has no pairs. Give {WANTED}.")
        starts = range(0, len(each), _PAIRS_AT_ONCE)
        parts = [_tokens(each[at : at + _PAIRS_AT_ONCE], vocabulary) for at in starts]
        tokens = {name: np.concatenate([x[name] for x in parts]) for name in parts[0]}
        lengths = np.maximum(tokens["source_length"], tokens["target_length"])
        if not len(kept := np.flatnonzero(lengths <= longest)):
            raise InputError(f"No {split} pair has at most {longest} tokens on each side.")
        long += len(each) - len(kept)
        indices = np.zeros(len(kept), np.int32)
        if split != "train":
            # Evaluation can then compute most batches at a short length.
            kept = kept[np.argsort(lengths[kept], kind="stable")]
            indices += len(references) + np.arange(len(kept), dtype=np.int32)
            references += [each[index][1] for index in kept.tolist()]
        unpadded = Ragged(tokens, dict.fromkeys(_SIDES, lengths.max())).unpadded(kept)
        arrays |= {f"{split}/{k}": x for k, x in (unpadded | {"reference": indices}).items()}
    if long:
        notes.append(f"Pairs over {longest} tokens left out: {long:,}.")
    return arrays | {"references": np.array(references)}


def _tokens(pairs: Sequence[Pair], vocabulary: Vocabulary) -> Batch:
    tokens: Batch = {}
    for side, texts in zip(_SIDES, zip(*pairs, strict=True), strict=True):
        rows = joined(side, vocabulary.encode(list(texts), machine.threads()), vocabulary.dtype)
        lengths = rows[f"{side}_length"]
        tokens |= {
            side: np.insert(rows[side], lengths.cumsum(), END),
            f"{side}_length": lengths + 1,
        }
    return tokens
