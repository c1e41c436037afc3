"""GPT-2, with the names and layouts of its published weights."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from flax import nnx

from echo_bench.errors import InputError
from echo_bench.models.layers import Dropout
from echo_bench.models.pure import Hparams
from echo_bench.models.transformer import causal_attention, places, tied_logits
from echo_bench.storage.hub import find_model_file

if TYPE_CHECKING:
    from echo_bench.data.dataset import Data

# DistilGPT2's, for weights without a config, whose shapes are still checked.
_SIZES = {"n_layer": 6, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50_257}
# The only values that are built.
_DESIGN = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
_NORMAL = nnx.initializers.normal(0.02)
_Norm = partial(nnx.LayerNorm, epsilon=1e-5, use_fast_variance=False)


class GPT2(nnx.Module):
    """It has the sizes in the `config.json` of `weights_name`. Call it as a `Transformer`."""

    def __init__(self, data: "Data", weights_name: str | None, dtype: Any, rngs: nnx.Rngs) -> None:
        tokens = data.info["vocabulary_size"]
        sizes = _SIZES | (_config(weights_name, data) if weights_name else {"vocab_size": tokens})
        for name, own in (("vocab_size", "vocabulary_size"), ("n_positions", "sequence_length")):
            if data.info[own] > sizes[name]:
                raise InputError(f"{own} is {data.info[own]:,}, over the model's {sizes[name]:,}.")
        self.dtype, self.width = dtype, sizes["n_embd"]
        self.wte, self.wpe = (
            nnx.Embed(sizes[name], self.width, embedding_init=_NORMAL, rngs=rngs)
            for name in ("vocab_size", "n_positions")
        )
        self.h = nnx.List(_Block(sizes, dtype, rngs) for _ in range(sizes["n_layer"]))
        self.ln_f = _Norm(self.width, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        tokens: jax.Array,
        documents: jax.Array | None = None,
        *,
        train: bool = False,
        key: jax.Array | None = None,
        hparams: Hparams | None = None,
    ) -> jax.Array:
        table, dropout = self.wte.embedding[...], Dropout(train, key, hparams)
        x = dropout(table[jnp.int32(tokens)] + self.wpe.embedding[places(tokens, documents)])
        for block in self.h:
            attention, mlp = block.attn, block.mlp
            mixed = causal_attention(attention["c_attn"](block.ln_1(x)), block.heads, documents)
            x = x + dropout(attention["c_proj"](mixed))
            x = x + dropout(mlp["c_proj"](jax.nn.gelu(mlp["c_fc"](block.ln_2(x)))))
        return tied_logits(self.ln_f(x), table, self.dtype)


class _Block(nnx.Module):
    def __init__(self, sizes: dict[str, int], dtype: Any, rngs: nnx.Rngs) -> None:
        width, self.heads = sizes["n_embd"], sizes["n_head"]
        hidden = sizes.get("n_inner") or 4 * width

        def layers(**shapes: tuple[int, int]) -> Any:
            return nnx.Dict({name: _Dense(x, dtype, rngs) for name, x in shapes.items()})

        self.attn = layers(c_attn=(width, 3 * width), c_proj=(width, width))
        self.mlp = layers(c_fc=(width, hidden), c_proj=(hidden, width))
        self.ln_1, self.ln_2 = (_Norm(width, dtype=dtype, rngs=rngs) for _ in range(2))


class _Dense(nnx.Module):
    """Unlike PyTorch's other layers, GPT-2's store their `weight` as (inputs, outputs)."""

    def __init__(self, shape: tuple[int, int], dtype: Any, rngs: nnx.Rngs) -> None:
        self.dtype = dtype
        self.weight, self.bias = (
            nnx.Param(_NORMAL(rngs.params(), shape)),
            nnx.Param(jnp.zeros(shape[1])),
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        x, weight, bias = (y.astype(self.dtype) for y in (x, self.weight[...], self.bias[...]))
        return x @ weight + bias


def _config(source: str, data: "Data") -> dict[str, Any]:
    config = _read(file) if (file := find_model_file(source, "config.json")) else {}
    for name, value in _DESIGN.items():
        if config.get(name, value) != value:
            raise InputError(f"{source} has {name} {config[name]!r}, and this GPT-2 has {value!r}.")
    # With another tokenizer it would train, from a loss that is worse than guessing.
    theirs, ours = find_model_file(source, "tokenizer.json"), Path(data.info["vocabulary"])
    if ours.suffix != ".json" or (theirs and _pieces(theirs) != _pieces(ours)):
        raise InputError(f"{source} has another tokenizer. Add --set tokenizer={source}.")
    return config


def _pieces(tokenizer: Path) -> object:
    return _read(tokenizer).get("model", {}).get("vocab")


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}.") from error
