"""The tokenizer of a published model, in the format of Hugging Face's `tokenizers`."""

import hashlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from echo_bench.data.cache import cache_folder
from echo_bench.data.text.tokens import Vocabulary
from echo_bench.errors import InputError, import_extra
from echo_bench.storage.files import write_bytes
from echo_bench.storage.hub import model_file

_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
_STARTS = ("<|begin_of_text|>", "<s>", "<bos>", "[CLS]", *_ENDS)


class PublishedVocabulary(Vocabulary):
    """Its padding is one past its last token, since it may have none to spare."""

    def __init__(self, path: Path) -> None:
        tokenizers = import_extra("tokenizers", "hub", "A published tokenizer")
        try:
            self.path, self._model = path, tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises no narrower class.
            raise InputError(f"{path} is not a tokenizer.json: {error}.") from error
        self._model.no_truncation()
        self._model.no_padding()
        # Text that spells a special token stays text.
        self._model.encode_special_tokens = True
        pieces = self._model.get_vocab()
        special = {x.content for x in self._model.get_added_tokens_decoder().values() if x.special}
        if not special & {*_ENDS}:
            raise InputError(f"{path} has no token to end a document with: {', '.join(_ENDS)}.")
        self.end, start = (next(pieces[x] for x in xs if x in special) for xs in (_ENDS, _STARTS))
        self.size = self.padding = max(pieces.values()) + 1
        self.named = {"padding_token": self.padding, "start_token": start}
        self.dtype = np.dtype(np.uint16 if self.size < 2**16 else np.int32)
        self.fingerprint = path.stem

    def encode(self, texts: list[str], threads: int = 1) -> list[np.ndarray]:
        found = self._model.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(each.ids, self.dtype) for each in found]


def published_tokenizer(source: str) -> Path:
    """A copy in the cache, named by its content."""
    file = model_file(source, "tokenizer.json")
    content = file.read_bytes()
    path = cache_folder() / "vocabularies" / f"{hashlib.sha256(content).hexdigest()[:24]}.json"
    if not path.exists():
        PublishedVocabulary(file)
        write_bytes(path, content)
    return path


@lru_cache(4)
def open_vocabulary(path: Path) -> Vocabulary:
    return PublishedVocabulary(path) if path.suffix == ".json" else Vocabulary(path)
