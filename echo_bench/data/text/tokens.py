"""Turns passages into examples of a fixed length, and keeps examples on disk."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.splits import Gathered
from echo_bench.data.text.passages import Passage, take
from echo_bench.data.text.vocabulary import END, PADDING, Vocabulary
from echo_bench.storage.files import writing

_CHARACTERS_AT_ONCE = 1 << 20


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


def separate_examples(
    source: Iterable[Passage], vocabulary: Vocabulary, length: int
) -> Iterator[np.ndarray]:
    """Like `examples`, for passages that were sampled apart and must not share a row."""
    for passage in source:
        yield from examples([passage], vocabulary, length)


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


class TokenFile(Gathered):
    """The rows that `write_tokens` stored, in a memory map."""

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

    def _identity(self) -> Iterable[np.ndarray]:
        # The hash from `write_tokens` covers every token, and goes into the data's fingerprint.
        return ()
