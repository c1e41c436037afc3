"""A SentencePiece vocabulary, trained once and cached."""

import io
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from echo_bench.data.cache import cache_folder, digest
from echo_bench.data.text.passages import PASSAGE_CHARACTERS
from echo_bench.errors import InputError
from echo_bench.storage.files import write_bytes

PADDING, END = 0, 1
MIN_SIZE, MAX_SIZE = 320, 2**18
_RESERVED = 3 + 256  # Padding, end, unknown, and a piece for each byte.

_TRAINING: dict[str, Any] = {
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
UNIGRAM = _TRAINING | {
    "model_type": "unigram",
    "byte_fallback": False,
    "add_dummy_prefix": True,
    "character_coverage": 1.0,
}


class Vocabulary:
    """Turns text into tokens. By default, a character without a piece becomes its bytes."""

    def __init__(self, model: bytes) -> None:
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size = len(self._processor)
        self.dtype = np.dtype(np.uint16 if self.size <= 2**16 else np.int32)
        pieces = self._processor.id_to_piece(list(range(self.size)))
        self.fingerprint = digest([pieces], 16)

    def encode(self, texts: list[str], threads: int = 1) -> list[np.ndarray]:
        return self._processor.encode(texts, out_type="numpy", num_threads=threads)

    def decode(self, tokens: np.ndarray) -> str:
        """A model may have outputs for more pieces than a small text gave. Those are no text."""
        return self._processor.decode(tokens[tokens < self.size].tolist())


def sample_characters(size: int) -> int:
    """How much training text a vocabulary of `size` pieces is learnt from."""
    return 2000 * min(size, 50_000)


def vocabulary_path(source: str, size: int, training: Mapping[str, Any] = _TRAINING) -> Path:
    """The cached model of the sample that `source` identifies."""
    recipe = (source, size, training, PASSAGE_CHARACTERS, sample_characters(size))
    return cache_folder() / "vocabularies" / f"{digest([recipe], 24)}.model"


def load_vocabulary(
    source: str,
    size: int,
    sample: Callable[[], Sequence[str]],
    training: Mapping[str, Any] = _TRAINING,
) -> Vocabulary:
    """A vocabulary of at most `size` pieces. `sample` is called only if `source` is new."""
    path = vocabulary_path(source, size, training)
    if not path.exists():
        # Workers that start together each write the same bytes.
        write_bytes(path, _train(sample(), size, training))
    return Vocabulary(path.read_bytes())


def _train(sample: Sequence[str], size: int, training: Mapping[str, Any]) -> bytes:
    texts = [unicodedata.normalize("NFKC", text) for text in sample]
    counts = Counter("".join(texts))
    # SentencePiece fails if the alphabet alone overfills the vocabulary, as Chinese does a small
    # one. The rarer characters are hidden from it, and fall back to bytes.
    alphabet = sorted(counts, key=lambda character: (-counts[character], character))
    room = (size - _RESERVED) // 2 if training["byte_fallback"] else size - 4
    if not training["byte_fallback"] and (len(alphabet) > room or size > MAX_SIZE):
        raise InputError(
            f"vocabulary_size is {size:,}, and the text has {len(alphabet):,} characters. Set it "
            f"from {len(alphabet) + 4:,} to {MAX_SIZE:,}."
        )
    hidden = dict.fromkeys(map(ord, alphabet[room:]), " ")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text.translate(hidden) for text in texts),
        model_writer=model,
        vocab_size=size,
        **training,
    )
    return model.getvalue()
