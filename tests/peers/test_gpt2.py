from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from echo_bench import next_token
from echo_bench.data.text import text_data
from echo_bench.models.gpt2 import GPT2
from echo_bench.models.weights import load_weights
from tests.models.test_language import LINES, SIZES, whole


@pytest.mark.peers
def test_distilgpt2_has_the_logits_and_the_tokens_of_transformers(tmp_path):
    import torch
    import transformers

    name = "distilbert/distilgpt2"
    (tmp_path / "train.txt").write_text("\n".join(LINES))
    data = text_data(None, tokenizer=name, **SIZES)(str(tmp_path))
    batch = {k: x[:2] for k, x in whole(data.train).items()}
    expected = transformers.AutoTokenizer.from_pretrained(name)(" " + LINES[1])["input_ids"]
    assert 0 in expected
    assert [*expected, 50256] in [x[x <= 50256].tolist() for x in whole(data.train)["tokens"]]
    tokens = np.int64(next_token().inputs(batch))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name).double()
    with torch.no_grad():
        logits = theirs(torch.tensor(tokens)).logits.numpy()
    # In float32, logits of this size move by over 1e-4 with the order of their sums.
    for dtype, tolerance in ((jnp.float32, 5e-4), (jnp.float64, 1e-4)):
        model = nnx.eval_shape(partial(GPT2, data, name, dtype), nnx.Rngs(0))
        load_weights(model, name)
        with jax.enable_x64(dtype == jnp.float64):
            np.testing.assert_allclose(nnx.jit(model)(tokens), logits, rtol=0, atol=tolerance)
