"""Cuts documents into passages, learns a SentencePiece vocabulary, and makes rows of tokens."""

import bisect
import hashlib
import heapq
import io
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from echo_bench.data.cache import cache_folder, digest
from echo_bench.data.dataset import Batch
from echo_bench.data.splits.indexed import Gathering
from echo_bench.errors import InputError, import_extra
from echo_bench.storage.files import write_bytes, writing

PASSAGE_CHARACTERS = 2048
PADDING, END = 0, 1
MIN_SIZE, MAX_SIZE = 320, 2**18
_RESERVED = 3 + 256  # Padding, end, unknown, and a piece for each byte.
_CHARACTERS_AT_ONCE = 1 << 20

_BPE = {
    # BPE only counts, so every host learns the same pieces. The unigram trainer sums floats.
    "model_type": "bpe",
    # With these four, tokens decode to exactly the text's NFKC form.
    "byte_fallback": True,
    "normalization_rule_name": "nfkc",
    "add_dummy_prefix": False,
    "remove_extra_whitespaces": False,
    "pad_id": PADDING,
    "eos_id": END,
    "unk_id": 2,
    "bos_id": -1,
    "hard_vocab_limit": False,
    "max_sentence_length": 64 * PASSAGE_CHARACTERS,
    "num_threads": 1,
    "minloglevel": 2,
}
# For sentences, as AlgoPerf cuts them. A character that training never saw becomes `unknown`.
UNIGRAM = _BPE | {
    "model_type": "unigram",
    "byte_fallback": False,
    "add_dummy_prefix": True,
    "character_coverage": 1.0,
}


class Passage(NamedTuple):
    """A piece of a document. `last` says that the document ends with it."""

    text: str
    last: bool

    @property
    def rank(self) -> int:
        """A number that looks random and depends only on the text, so copies share it."""
        return int.from_bytes(hashlib.blake2b(self.text.encode(), digest_size=8).digest())


def passages(documents: Iterable[str]) -> Iterator[Passage]:
    """Each document that is not blank, cut before a space where it has one.

    A document's passages join to the document with one space in front, which gives its first
    word the same tokens as it has elsewhere.
    """
    for document in documents:
        text = " " + document.replace("\r\n", "\n").lstrip("\ufeff").strip()
        start = 0
        while len(text) - start > PASSAGE_CHARACTERS:
            most = start + PASSAGE_CHARACTERS
            space = text.rfind(" ", start + 1, most + 1)
            end = space if space > 0 else most
            yield Passage(text[start:end], False)
            start = end
        if len(text) > 1:
            yield Passage(text[start:], True)


class Sample:
    """The distinct passages of lowest (or highest) rank that first reach a number of characters.

    That is a uniform sample, drawn in one pass and bounded memory, and it does not depend on the
    order of the passages or on how they are spread over files.
    """

    def __init__(self, characters: int, *, highest: bool = False) -> None:
        self._room = characters
        self._sign = 1 if highest else -1
        self._heap: list[int] = []
        self._kept: dict[int, Passage] = {}

    def add(self, rank: int, passage: Passage) -> None:
        key = self._sign * rank
        if self._room <= 0 and key < self._heap[0]:
            return
        if key in self._kept:
            self._kept[key] = max(self._kept[key], passage)
            return
        heapq.heappush(self._heap, key)
        self._kept[key] = passage
        self._room -= len(passage.text)
        while self._room + len(self._kept[self._heap[0]].text) <= 0:
            self._room += len(self._kept.pop(heapq.heappop(self._heap)).text)

    def by_rank(self) -> list[Passage]:
        return [self._kept[key] for key in sorted(self._kept, reverse=self._sign < 0)]


def take(source: Iterable[Passage], characters: float) -> list[Passage]:
    """The first passages that reach a number of characters together."""
    taken = []
    for passage in source:
        taken.append(passage)
        characters -= len(passage.text)
        if characters <= 0:
            break
    return taken


def import_sentencepiece() -> ModuleType:
    return import_extra("sentencepiece", "text", "Reading text")


class Vocabulary:
    """Turns text into tokens. By default, a character without a piece becomes its bytes."""

    padding, end = PADDING, END
    # What each example says of itself, where that is not the task's default.
    named: Mapping[str, int] = {}

    def __init__(self, path: Path) -> None:
        self.path = path
        self._model = import_sentencepiece().SentencePieceProcessor(model_proto=path.read_bytes())
        self.size = len(self._model)
        self.dtype = np.dtype(np.uint16 if self.size <= 2**16 else np.int32)
        self.fingerprint = digest([self._model.id_to_piece(list(range(self.size)))], 16)

    def encode(self, texts: list[str], threads: int = 1) -> list[np.ndarray]:
        return self._model.encode(texts, out_type="numpy", num_threads=threads)

    def decode(self, tokens: np.ndarray) -> str:
        """A model may have outputs for more pieces than a small text gave. Those are no text."""
        return self._model.decode(tokens[tokens < self.size].tolist())

    def batch(self, rows: np.ndarray, pack: bool) -> Batch:
        """With `pack`, each token has the number of its document in its row, and padding has 0."""
        batch = {name: np.full(len(rows), x, np.int32) for name, x in self.named.items()}
        if pack:
            ends = rows == self.end
            numbers = ends.cumsum(axis=1, dtype=rows.dtype) + ~ends
            batch["tokens_document"] = numbers * (rows != self.padding)
        return {"tokens": rows} | batch


def sample_characters(size: int) -> int:
    """How much training text a vocabulary of `size` pieces is learnt from."""
    return 2000 * min(size, 50_000)


def load_vocabulary(
    source: str, size: int, sample: Callable[[], Sequence[str]], recipe: Mapping[str, object] = _BPE
) -> Vocabulary:
    """A vocabulary of at most `size` pieces. `sample` is called only if `source` is new."""
    key = (source, size, recipe, PASSAGE_CHARACTERS, sample_characters(size))
    if (path := cache_folder() / "vocabularies" / f"{digest([key], 24)}.model").exists():
        return Vocabulary(path)
    texts = [unicodedata.normalize("NFKC", text) for text in sample()]
    counts = Counter("".join(texts))
    # SentencePiece fails if the alphabet alone overfills the vocabulary, as Chinese does a small
    # one. The rarer characters are hidden from it, and fall back to bytes.
    alphabet = sorted(counts, key=lambda character: (-counts[character], character))
    room = (size - _RESERVED) // 2 if recipe["byte_fallback"] else size - 4
    if not recipe["byte_fallback"] and (len(alphabet) > room or size > MAX_SIZE):
        raise InputError(
            f"vocabulary_size is {size:,}, and the text has {len(alphabet):,} characters. Set it "
            f"from {len(alphabet) + 4:,} to {MAX_SIZE:,}."
        )
    hidden, model = dict.fromkeys(map(ord, alphabet[room:]), " "), io.BytesIO()
    shown = (text.translate(hidden) for text in texts)
    import_sentencepiece().SentencePieceTrainer.train(
        sentence_iterator=shown, model_writer=model, vocab_size=size, **recipe
    )
    # Workers that start together each write the same bytes.
    write_bytes(path, model.getvalue())
    return Vocabulary(path)


def examples(
    source: Iterable[Passage],
    vocabulary: Vocabulary,
    length: int,
    threads: int = 1,
    pack: bool = False,
) -> Iterator[np.ndarray]:
    """Rows of `length` tokens, some thousands at a time.

    A document and its end token fill as many rows as they need, and the last of them is padded.
    So no token is dropped. With `pack`, such last rows are put together where they fit.
    """
    source, padding = iter(source), vocabulary.padding
    ending = np.array([vocabulary.end] + [padding] * length, np.int32)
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
            rows = whole.reshape(-1, length)
            yield packed(rows, vocabulary) if pack else rows
    if len(waiting):
        yield np.pad(waiting, (0, length - len(waiting)), constant_values=padding)[None]


def packed(rows: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """The same pieces in fewer rows. From the longest on, each takes the least gap that holds it.

    Grain's packing needs an iterator of single examples, and takes some 60 microseconds for each.
    """
    length, real = rows.shape[1], rows != vocabulary.padding
    # Only an end token tells where the next piece starts.
    sizes = np.where((rows == vocabulary.end).any(axis=1), real.sum(axis=1), length).tolist()
    starts, used = np.empty(len(rows), int), 0
    gaps: list[tuple[int, int]] = []
    for index in sorted(range(len(rows)), key=sizes.__getitem__, reverse=True):
        if (at := bisect.bisect_left(gaps, (size := sizes[index], 0))) < len(gaps):
            room, start = gaps.pop(at)
        else:
            room, start, used = length, used, used + length
        starts[index] = start
        if room > size:
            bisect.insort(gaps, (room - size, start + size))
    result = np.full(used, vocabulary.padding, rows.dtype)
    result[(starts[:, None] + np.arange(length))[real]] = rows[real]
    return result.reshape(-1, length)


def write_tokens(stem: Path, chunks: Iterable[np.ndarray], padding: int) -> str:
    """Stores rows without their padding, for `TokenFile`. Returns a hash of them."""
    running, total = hashlib.sha256(), 0
    with (
        writing(stem.with_suffix(".tokens")) as tokens,
        writing(stem.with_suffix(".offsets")) as offsets,
    ):
        offsets.write(np.int64(0).tobytes())
        for rows in chunks:
            real = rows != padding
            ends = total + real.sum(axis=1).cumsum(dtype=np.int64)
            tokens.write(rows[real].tobytes())
            offsets.write(ends.tobytes())
            running.update(rows.tobytes())
            total = ends[-1]
    return running.hexdigest()[:16]


class TokenFile(Gathering):
    """The rows of `write_tokens`, in a memory map. The data's fingerprint has their hash."""

    def __init__(self, stem: Path, vocabulary: Vocabulary, length: int, pack: bool) -> None:
        self._tokens = np.asarray(np.memmap(stem.with_suffix(".tokens"), vocabulary.dtype, "r"))
        self._offsets = np.asarray(np.memmap(stem.with_suffix(".offsets"), np.int64, "r"))
        self._vocabulary, self._length, self._pack = vocabulary, length, pack
        self.size = len(self._offsets) - 1

    def take(self, rows: np.ndarray) -> Batch:
        places = self._offsets[rows, None] + np.arange(self._length)
        tokens = self._tokens.take(places, mode="clip")
        tokens[places >= self._offsets[rows + 1, None]] = self._vocabulary.padding
        return self._vocabulary.batch(tokens, self._pack)
