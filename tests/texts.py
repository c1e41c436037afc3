"""Made-up text, and ways to look at what was made of it."""

import io
import random

import numpy as np
import sentencepiece
from warcio.warcwriter import WARCWriter

from echo_bench.data.splits import as_split
from echo_bench.data.text import text_data

WORDS = "the a cat dog café naïve sat ran on under mat hill red old and then slowly home".split()  # noqa: SIM905


def sentences(count, seed=0):
    """Distinct sentences."""
    choose = random.Random(seed).choices
    return [" ".join([*choose(WORDS, k=8), f"{seed}x{number}."]) for number in range(count)]


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def wet(pages, *, gzip):
    """A WET file's bytes, written by warcio."""
    file = io.BytesIO()
    writer = WARCWriter(file, gzip=gzip)
    writer.write_record(writer.create_warcinfo_record("made-up.warc.wet", {"operator": "test"}))
    for number, page in enumerate(pages):
        payload = io.BytesIO(page if isinstance(page, bytes) else page.encode())
        url = f"http://localhost/{number}"
        writer.write_record(writer.create_warc_record(url, "conversion", payload))
    return file.getvalue()


def load(path, **options):
    defaults = {"vocabulary_size": 400, "sequence_length": 16, "validation_characters": 10_000}
    return text_data(None, **defaults)(str(path), **{"record_order": "index"} | options)


def rows(split):
    return np.concatenate([chunk["tokens"] for chunk in as_split(split).one_pass(1000)])


def decoded(data, split):
    """A split's documents, decoded by SentencePiece itself."""
    processor = sentencepiece.SentencePieceProcessor(model_file=data.info["vocabulary"])
    tokens = rows(getattr(data, split)).ravel()
    pieces = np.split(tokens, np.flatnonzero(tokens == processor.eos_id()) + 1)
    return [text for piece in pieces if (text := processor.decode(piece.tolist()).strip())]
