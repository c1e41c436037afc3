import itertools

import numpy as np
import pytest

from echo_bench.data.splits import Reading, as_split
from echo_bench.data.text import tokens
from echo_bench.data.text.tokens import (
    END,
    TokenFile,
    examples,
    load_vocabulary,
    passages,
    write_tokens,
)
from tests.texts import rows, sentences


@pytest.mark.parametrize("length", [2, 7, 64])
@pytest.mark.parametrize("threads", [1, 3])
def test_each_document_fills_its_own_rows(monkeypatch, length, threads):
    monkeypatch.setattr(tokens, "_CHARACTERS_AT_ONCE", 100)
    vocabulary = load_vocabulary("rows", 400, lambda: sentences(100))
    documents = [*sentences(20), " ".join(sentences(200)), "a"]
    expected = []
    for document in documents:
        whole = [*vocabulary.encode([" " + document])[0], END]
        for start in range(0, len(whole), length):
            expected.append((whole[start : start + length] + [0] * length)[:length])
    found = np.concatenate(list(examples(passages(documents), vocabulary, length, threads)))
    np.testing.assert_array_equal(found, expected)


@pytest.fixture
def stored(tmp_path):
    """Row i starts with i + 1, and has 1 to 3 tokens."""
    table = np.arange(1, 51, dtype=np.uint16)[:, None].repeat(3, axis=1)
    table[np.arange(3) > np.arange(50)[:, None] % 3] = 0
    write_tokens(tmp_path / "train", np.array_split(table, 4), 0)
    vocabulary = load_vocabulary("rows", 400, lambda: sentences(100))
    return table, as_split(TokenFile(tmp_path / "train", vocabulary, 3, pack=False))


def first(split, count, **reading):
    chunks = split.stream(Reading(chunk_size=8, **reading))
    return list(itertools.islice((int(x) for c in chunks for x in c["tokens"][:, 0]), count))


def test_stored_rows_come_back_with_their_padding(stored):
    table, split = stored
    np.testing.assert_array_equal(rows(split), table, strict=True)


@pytest.mark.parametrize("at_once", [16, 1000])
def test_each_epoch_is_a_new_order_of_every_row_and_shards_deal_it_out(
    stored, monkeypatch, at_once
):
    monkeypatch.setattr("echo_bench.data.splits.indexed._SHUFFLED_AT_ONCE", at_once)
    _, split = stored
    order = first(split, 150, seed=0)
    assert sorted(order[:50]) == sorted(order[50:100]) == list(range(1, 51))
    assert order[:50] != order[50:100] != first(split, 50, seed=1)
    for shard in range(3):
        assert first(split, 50, seed=0, shard=shard, shards=3) == order[shard::3]
