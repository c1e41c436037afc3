from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

import echo_bench
from echo_bench import InputError, next_token
from echo_bench.data.splits import as_split
from echo_bench.data.text import text_data
from echo_bench.data.text.tokens import Vocabulary, packed
from echo_bench.models.transformer import Design, Transformer
from tests.published import END, write_gpt2, write_tokenizer
from tests.running import run, sets
from tests.test_docs import blocks

LINES = [f"Line {n}{'!' * (n % 23)} ends." for n in range(300)]
SIZES = {"sequence_length": 64, "validation_characters": 400}


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/train.txt").write_text("\n".join(LINES))
    return str(tmp_path / "text")


def whole(split):
    return next(as_split(split).one_pass(10_000))


def pieces(batch):
    numbers = batch.get("tokens_document", batch["tokens"] > 0)
    rows = zip(batch["tokens"], numbers, strict=True)
    return Counter(tuple(row[own == n]) for row, own in rows for n in set(own) - {0})


@given(st.lists(st.integers(1, 12), min_size=1, max_size=40))
def test_packing_keeps_every_piece_whole_and_leaves_at_most_one_row_half_empty(sizes):
    vocabulary, rows = Vocabulary.__new__(Vocabulary), np.zeros((len(sizes), 12), np.uint16)
    for at, size in enumerate(sizes):
        rows[at, :size] = [*[at + 2] * (size - 1), 1]
    batch = vocabulary.batch(packed(rows, vocabulary), pack=True)
    assert pieces(batch) == pieces({"tokens": rows})
    assert ((batch["tokens"] > 0).sum(axis=1) <= 6).sum() <= 1


def test_a_piece_without_an_end_shares_no_row():
    rows = np.uint16([[5, 6, 0, 0], [7, 1, 0, 0], [8, 1, 0, 0]])
    assert packed(rows, Vocabulary.__new__(Vocabulary)).tolist() == [[5, 6, 0, 0], [7, 1, 8, 1]]


@pytest.mark.parametrize("task", [next_token(), next_token(["tokens", "tokens_document"])])
def test_packed_text_has_the_same_loss_in_fewer_rows(task, text):
    model = Transformer(320, 64, Design(width=8, layers=2, heads=2), nnx.Rngs(0))
    plain, tight = (text_data(None, vocabulary_size=320, **SIZES)(text, pack=x) for x in (0, 1))
    for name in ("train", "validation"):
        before, after = (whole(getattr(x, name)) for x in (plain, tight))
        assert pieces(after) == pieces(before)
        assert len(after["tokens"]) < len(before["tokens"]) / 3
    expected = next_token().measure(nnx.jit(model)(next_token().inputs(before)), before)
    found = task.measure(nnx.jit(model)(*task.inputs(after)), after)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].sum(), values.sum(), rtol=1e-5)


def test_a_model_that_cannot_keep_documents_apart_is_refused(text, tmp_path):
    workload = echo_bench.Workload(
        data=text_data(None, vocabulary_size=320, **SIZES),
        model=lambda data, rngs: nnx.Embed(320, 320, rngs=rngs),
        task=next_token(),
        budget=128,
    )
    with pytest.raises(InputError, match="second argument"):
        echo_bench.train(workload, out=tmp_path / "out", data=text, pack=True)


def test_a_task_names_its_padding_and_its_start():
    batch, logits = {"tokens": jnp.array([[0, 3, 9, 9]])}, jnp.zeros((1, 4, 5))
    task = next_token(padding=9, start=4)
    assert task.inputs(batch).tolist() == [[4, 0, 3, 4]]
    assert task.measure(logits, batch)["weight"] == 2
    np.testing.assert_allclose(task.loss(logits, batch, task.hparams)[0], 2 * np.log(5), 1e-6)
    every = next_token(padding=None)
    assert every.measure(logits, batch)["weight"] == 4
    assert every.measure(logits, batch | {"tokens_length": jnp.array([3])})["weight"] == 3


def test_another_input_for_each_token_is_shifted_or_not_as_the_task_says():
    batch = {"tokens": jnp.array([[5, 6, 7]]), "types": jnp.array([[1, 2, 3]])}
    with pytest.raises(InputError, match="'types' has a value for each token"):
        next_token(list(batch)).inputs(batch)
    assert next_token(list(batch), shift=["tokens"]).inputs(batch)[1].tolist() == [[1, 2, 3]]
    assert next_token(list(batch), shift=list(batch)).inputs(batch)[1].tolist() == [[0, 1, 2]]
    with pytest.raises(InputError, match="Did you mean 'types'"):
        next_token(list(batch), shift=["type"]).inputs(batch)


@pytest.mark.parametrize("pack", [False, True])
def test_under_a_published_tokenizer_token_0_counts_and_text_stays_text(pack, tmp_path):
    tokenizer, lines = write_tokenizer(tmp_path / "model"), ["Oh!!", "a <|endoftext|> é"]
    (tmp_path / "text").mkdir()
    (tmp_path / "text/train.txt").write_text("\n".join(lines))
    (tmp_path / "text/val.txt").write_text("other")
    read = text_data(None, **SIZES)
    data = read(str(tmp_path / "text"), tokenizer=str(tmp_path / "model"), pack=pack)
    batch, task = whole(data.train), next_token()
    found = np.split(kept := batch["tokens"][batch["tokens"] <= END], np.where(kept == END)[0] + 1)
    assert {tokenizer.decode(x.tolist()).strip() for x in found} == {*lines, ""}
    logits = jnp.zeros((*batch["tokens"].shape, data.info["vocabulary_size"]))
    # A space before each document, its bytes, and its end.
    assert task.measure(logits, batch)["weight"].sum() == sum(len(x.encode()) + 2 for x in lines)
    inputs = jax.tree.leaves(task.inputs(batch))[0]
    assert (inputs[:, 0] == END).all()
    assert inputs.max() == END


def test_a_whole_file_is_one_document(tmp_path):
    tokenizer = write_tokenizer(tmp_path / "model")
    (tmp_path / "text").mkdir()
    (tmp_path / "text/train.txt").write_bytes(b"wrapped by\r\nhand\r\n")
    (tmp_path / "text/val.txt").write_text("other")
    read = text_data(None, tokenizer=str(tmp_path / "model"), **SIZES)
    (row,) = whole(read(str(tmp_path / "text"), text_field="whole_file").train)["tokens"]
    assert tokenizer.decode(row[row < END].tolist()) == " wrapped by\nhand"


@pytest.mark.slow
def test_the_manuals_lora_trains_only_its_adapters(text, tmp_path):
    folder = write_gpt2(tmp_path / "model")
    source = blocks("docs/fine-tuning.md", "python")[1].replace(
        "distilbert/distilgpt2", str(folder)
    )
    (file := tmp_path / "lora.py").write_text(source)
    asked = sets(budget=64, eval_every=4, learning_rate=0.05, keep_weights=True)
    result = run("train", file, "--data", text, *asked, "--out", tmp_path / "out")
    assert "512 of 5,352 parameters train" in result.stderr
    first, last = echo_bench.load(tmp_path / "out").curves["train_loss"]
    assert last < first
    layer = echo_bench.load_model(str(file), tmp_path / "out").module.h[1].attn.c_attn
    assert np.abs(layer.lora_b[...]).max() > 0


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        ({"model_type": "llama"}, {}, "has model_type 'llama'"),
        ({"n_layer": 1}, {}, "'h.1.attn.c_attn.bias', for which the model has no place"),
        ({"n_layer": 3}, {}, "lacks 12 of"),
        ({}, {"sequence_length": 129}, "over the model's 128"),
        ({}, {"tokenizer": "other"}, "has another tokenizer"),
        ({}, {"tokenizer": "model/config.json"}, "is not a tokenizer.json"),
    ],
)
def test_gpt2_refuses_what_does_not_fit(config, settings, message, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_gpt2(tmp_path / "model", **config)
    write_tokenizer(tmp_path / "other", reverse=True)
    asked = {"weights": "model", "tokenizer": "model", "data": text} | settings
    with pytest.raises(InputError, match=message):
        echo_bench.train("gpt2", out="out", **asked)
