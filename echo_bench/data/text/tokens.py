"""Turns passages into examples of a fixed length, and keeps examples on disk."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.splits.indexed import Gathering
from echo_bench.data.text.passages import Passage, take
from echo_bench.data.text.vocabulary import END, MAX_SIZE, MIN_SIZE, PADDING, Vocabulary
from echo_bench.errors import InputError
from echo_bench.storage.files import writing

_CHARACTERS_AT_ONCE = 1 << 20
_RANGES = {
    "vocabulary_size": (MIN_SIZE, MAX_SIZE),
    "sequence_length": (2, 2**16),
    "validation_characters": (1, 10**9),
}


@dataclass(frozen=True)
class TextOptions:
    """The options of a text workload's data.

    Attributes:
        vocabulary_size: The model's number of tokens. Very little text leaves some unused.
        sequence_length: The tokens in an example. A longer document fills several examples.
        validation_characters: How much text to validate on, where there is that much.
        text_field: The field that holds the text of a JSON or TFDS record, or a table's column.
    """

    vocabulary_size: int
    sequence_length: int
    validation_characters: int
    text_field: str = "text"

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise InputError(f"{name} is {value:,}. Give a number from {least} to {most:,}.")

    def info(self, vocabulary: Path) -> dict[str, Any]:
        """What `Data.info` holds for text: the model's sizes and the SentencePiece model's path."""
        return {
            "vocabulary_size": self.vocabulary_size,
            "sequence_length": self.sequence_length,
            "vocabulary": str(vocabulary),
        }


def examples(
    source: Iterable[Passage], vocabulary: Vocabulary, length: int, threads: int = 1
) -> Iterator[np.ndarray]:
    """Rows of `length` tokens, some thousands at a time.

    A document and its end token fill as many rows as they need, and the last of them is padded.
    So no token is dropped, and no row mixes documents.
    """
    source = iter(source)
    ending = np.array([END] + [PADDING] * length, np.int32)
    waiting = np.empty(0, vocabulary.dtype)
    while group := take(source, _CHARACTERS_AT_ONCE):
        parts, count = [waiting], len(waiting)
        encoded = vocabulary.encode([passage.text for passage in group], threads)
        for passage, tokens in zip(group, encoded, strict=True):
            parts.append(tokens)
            count += len(tokens)
            if passage.last:
                parts.append(ending[: length - count % length])
                count += len(parts[-1])
        joined = np.concatenate(parts, dtype=vocabulary.dtype, casting="unsafe")
        whole, waiting = np.split(joined, [count - count % length])
        if len(whole):
            yield whole.reshape(-1, length)
    if len(waiting):
        yield np.pad(waiting, (0, length - len(waiting)), constant_values=PADDING)[None]


def write_tokens(stem: Path, chunks: Iterable[np.ndarray]) -> str:
    """Stores rows without their padding, for `TokenFile`. Returns a hash of them."""
    digest, total = hashlib.sha256(), 0
    with (
        writing(stem.with_suffix(".tokens")) as tokens,
        writing(stem.with_suffix(".offsets")) as offsets,
    ):
        offsets.write(np.int64(0).tobytes())
        for rows in chunks:
            real = rows != PADDING
            ends = total + real.sum(axis=1).cumsum(dtype=np.int64)
            tokens.write(rows[real].tobytes())
            offsets.write(ends.tobytes())
            digest.update(rows.tobytes())
            total = ends[-1]
    return digest.hexdigest()[:16]


class TokenFile(Gathering):
    """The rows of `write_tokens`, in a memory map. The data's fingerprint has their hash."""

    def __init__(self, stem: Path, dtype: str, length: int) -> None:
        self._tokens = np.asarray(np.memmap(stem.with_suffix(".tokens"), dtype, "r"))
        self._offsets = np.asarray(np.memmap(stem.with_suffix(".offsets"), np.int64, "r"))
        self._length = length
        self.size = len(self._offsets) - 1

    def take(self, rows: np.ndarray) -> Batch:
        places = self._offsets[rows, None] + np.arange(self._length)
        tokens = self._tokens.take(places, mode="clip")
        tokens[places >= self._offsets[rows + 1, None]] = PADDING
        return {"tokens": tokens}
