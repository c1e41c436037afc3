"""Loads parallel text as examples with a `source`, a `target` and a `reference`."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from echo_bench import machine
from echo_bench.data.batch import Batch, concatenate
from echo_bench.data.cache import digest
from echo_bench.data.checks import Checked, as_columns
from echo_bench.data.dataset import Data
from echo_bench.data.intake import Intake
from echo_bench.data.splits.ragged import Ragged, joined
from echo_bench.data.text.vocabulary import (
    END,
    UNIGRAM,
    Vocabulary,
    load_vocabulary,
    sample_characters,
    vocabulary_path,
)
from echo_bench.data.tfds.dataset import open_data
from echo_bench.data.translation.pairs import WANTED, Pairs, from_files, from_tfds, unzipped
from echo_bench.errors import InputError

_SIDES = ("source", "target")
_PAIRS_AT_ONCE = 100_000


def translation_data(
    longest: int,
    vocabulary_size: int,
    *,
    validation_sentences: int,
    tfds_names: Sequence[str | None] = (None, None),
) -> Callable[..., Data]:
    """A workload's `data`: pairs of token rows that stop with an end token.

    `info` has `vocabulary_size`, `decode`, and as `references` the evaluated targets' own text.

    Args:
        longest: Pairs with more tokens on either side are left out and counted. It is no option,
            since the task's beam search has it too.
        vocabulary_size: The most pieces of the one vocabulary, which is learnt from both sides.
        validation_sentences: The most sources to hold out, where there is no validation split.
        tfds_names: The data set to train on without a `path`, and the one to evaluate on.
    """

    def data(
        path: str | None,
        vocabulary_size: int = vocabulary_size,
        languages: Sequence[str] = ("de", "en"),
        validation_sentences: int = validation_sentences,
        encoding: str = "utf-8",
        skip_unreadable: bool = False,
        splits: str | None = None,
    ) -> Data:
        if len(set(languages)) != 2 or min(longest, validation_sentences) < 1:
            raise InputError("Give two languages, as in de,en, and validation_sentences above 0.")
        intake, used = Intake(WANTED, "pairs", splits, skip_unreadable, encoding), {}
        if dataset := open_data(intake, path and unzipped(path), tfds_names[0]):
            evaluated = open_data(intake, path, tfds_names[1] or tfds_names[0]) or dataset
            used = evaluated.by_split(intake) | dataset.by_split(intake, ["train"])

        def read() -> Checked:
            pairs = from_tfds(used, languages) if used else from_files(intake, languages)
            return _encoded(intake, pairs, validation_sentences, vocabulary_size, longest)

        key = [
            [x.stamp() for x in used.values()],
            [*languages],
            validation_sentences,
            vocabulary_size,
            longest,
        ]
        found = intake.cached("pairs", key, read)
        info, lengths = dict(found.info), dict.fromkeys(_SIDES, longest)
        if not (model := vocabulary_path(info["vocabulary"], vocabulary_size, UNIGRAM)).exists():
            read()
        info |= {"vocabulary": str(model), "decode": Vocabulary(model.read_bytes()).decode}
        splits_found = {x: getattr(found, x) for x in ("train", "validation", "test")}
        padded: dict[str, Any] = {k: Ragged(x, lengths) for k, x in splits_found.items() if x}
        return replace(found, **padded, info=info)

    return data


def _encoded(intake: Intake, pairs: Pairs, most: int, size: int, longest: int) -> Checked:
    rows = _divided(intake, pairs, most)
    train = [(pairs.sources[row], pairs.targets[row]) for row in rows["train"].tolist()]
    characters = sum(len(source) + len(target) for source, target in train)
    sample = [text for pair in train[:: characters // sample_characters(size) + 1] for text in pair]
    source = hashlib.sha256("\n".join(sample).encode()).hexdigest()
    vocabulary = load_vocabulary(source, size, lambda: sample, UNIGRAM)
    splits, references, long = {}, list[str](), 0
    for split, each in rows.items():
        parts = np.split(each, range(_PAIRS_AT_ONCE, len(each), _PAIRS_AT_ONCE))
        tokens = concatenate([_tokens(pairs, part.tolist(), vocabulary) for part in parts])
        lengths = np.maximum(tokens["source_length"], tokens["target_length"])
        kept = np.flatnonzero(lengths <= longest)
        long, indices = long + len(each) - len(kept), np.zeros(len(kept), np.int32)
        if split != "train":
            # Evaluation can then compute most batches at a short length.
            kept = kept[np.argsort(lengths[kept], kind="stable")]
            indices += len(references) + np.arange(len(kept), dtype=np.int32)
            references += [pairs.targets[row] for row in each[kept].tolist()]
        unpadded = Ragged(tokens, dict.fromkeys(_SIDES, lengths.max())).unpadded(kept)
        splits[split] = unpadded | {"reference": indices}
    # A small model is meant for the short sentences, which are a third of Tatoeba.
    remedy = f"The others have over {longest} tokens. Use a workload for longer sentences, as wmt."
    if 4 * (left := sum(map(len, rows.values())) - long) < left + long:
        intake.check_kept(left, long, remedy)
    for split, arrays in splits.items():
        if not len(arrays["reference"]):
            raise InputError(f"No {split} pair has at most {longest} tokens on each side.")
    intake.notes += [f"Pairs over {longest} tokens left out: {long:,}."] if long else []
    info = {"vocabulary": source, "vocabulary_size": size, "references": references}
    return intake.data(
        **splits, info=info, fingerprint=digest([vocabulary.fingerprint, references], 16)
    )


def _divided(intake: Intake, pairs: Pairs, most: int) -> dict[str, np.ndarray]:
    """A sentence recurs with other translations, so neither side of a held pair is trained on."""
    sources, targets, split_of, groups = pairs
    intake.check_kept(len(sources))
    contents = None
    if given := "validation" in split_of:
        contents = np.fromiter(map(hash, zip(sources, targets, strict=True)), np.int64)
    rows = intake.divide(split_of, contents, intake.groups(as_columns(groups)), sources, True, most)
    first = (side[rows["train"][0]][:40] for side in (sources, targets))
    intake.notes.append("The first pair translates {!r} into {!r}.".format(*first))
    held = set() if given else {targets[row] for row in rows["validation"].tolist()}
    shared = np.array([targets[row] in held for row in rows["train"].tolist()])
    if shared.any():
        intake.notes.append(
            f"Pairs left out, since a held pair has their translation: {shared.sum():,}."
        )
    if shared.all():
        raise InputError("All pairs have one translation. Check `languages`.")
    return rows | {"train": rows["train"][~shared]}


def _tokens(pairs: Pairs, rows: list[int], vocabulary: Vocabulary) -> Batch:
    tokens: Batch = {}
    for side, texts in zip(_SIDES, pairs[:2], strict=True):
        encoded = vocabulary.encode([texts[row] for row in rows], machine.threads())
        values, lengths = joined(side, encoded, vocabulary.dtype).values()
        tokens |= {side: np.insert(values, lengths.cumsum(), END), f"{side}_length": lengths + 1}
    return tokens
