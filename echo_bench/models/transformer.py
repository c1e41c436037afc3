"""A causal, decoder-only Transformer."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx

from echo_bench.errors import InputError
from echo_bench.models.layers import Dropout, Layer, activation, feature_norm, scaled
from echo_bench.models.pure import Hparams


@dataclass(frozen=True, kw_only=True)
class Design:
    """A Transformer's sizes and variants. The feed-forward layers are four times `width`."""

    width: int = 512
    layers: int = 6
    heads: int = 8
    activation: str = "relu"
    normalization: str = "layer"
    init_scale: float = 1.0
    dtype: jax.typing.DTypeLike = jnp.float32

    def __post_init__(self) -> None:
        if self.width < 1 or self.width % self.heads:
            raise InputError(
                f"width is {self.width}. Set it to a multiple of the {self.heads} attention heads."
            )

    def linear(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
        kernel_init = scaled(nnx.initializers.lecun_normal(), self.init_scale)
        return nnx.Linear(inputs, outputs, kernel_init=kernel_init, dtype=self.dtype, rngs=rngs)

    def norm(self, rngs: nnx.Rngs) -> Layer:
        return feature_norm(self.normalization, self.width, self.dtype, rngs)


class Transformer(nnx.Module):
    """Pre-norm blocks with learnt positions, and one matrix for tokens in and logits out.

    Called on tokens `(batch, length)`, it gives float32 logits `(batch, length, vocabulary)`.
    Those at a position depend on the tokens up to it and on no later one. Given each token's
    number in `documents`, they are those that its document would get in a row of its own.
    """

    def __init__(self, vocabulary_size: int, length: int, design: Design, rngs: nnx.Rngs) -> None:
        self.design = design
        normal = nnx.initializers.normal(design.width**-0.5)
        initializer = scaled(normal, design.init_scale)
        self.tokens = nnx.Param(initializer(rngs.params(), (vocabulary_size, design.width)))
        self.positions = nnx.Param(initializer(rngs.params(), (length, design.width)))
        self.blocks = nnx.List([_Block(design, rngs) for _ in range(design.layers)])
        self.norm = design.norm(rngs)

    def __call__(
        self,
        tokens: jax.Array,
        documents: jax.Array | None = None,
        *,
        train: bool = False,
        key: jax.Array | None = None,
        hparams: Hparams | None = None,
    ) -> jax.Array:
        table, dtype, dropout = self.tokens[...], self.design.dtype, Dropout(train, key, hparams)
        x = table[tokens.astype(jnp.int32)] + self.positions[places(tokens, documents)]
        # The sum that runs through the blocks stays float32, whatever the blocks compute in.
        x = dropout(x * math.sqrt(self.design.width))
        for block in self.blocks:
            x = x + dropout(block.attend(x, documents))
            x = x + dropout(block.feed_forward(x))
        return tied_logits(self.norm(x), table, dtype)


class _Block(nnx.Module):
    def __init__(self, design: Design, rngs: nnx.Rngs) -> None:
        width, self.heads = design.width, design.heads
        self.activation = activation(design.activation)
        self.attention_norm = design.norm(rngs)
        self.query_key_value = design.linear(width, 3 * width, rngs)
        self.attention_output = design.linear(width, width, rngs)
        self.feed_forward_norm = design.norm(rngs)
        self.hidden = design.linear(width, 4 * width, rngs)
        self.output = design.linear(4 * width, width, rngs)

    def attend(self, x: jax.Array, documents: jax.Array | None) -> jax.Array:
        projected = self.query_key_value(self.attention_norm(x))
        return self.attention_output(causal_attention(projected, self.heads, documents))

    def feed_forward(self, x: jax.Array) -> jax.Array:
        return self.output(self.activation(self.hidden(self.feed_forward_norm(x))))


def places(tokens: jax.Array, documents: jax.Array | None) -> jax.Array | slice:
    """An index of each token's position in its document."""
    if documents is None:
        return slice(tokens.shape[1])
    at = jnp.arange(tokens.shape[1])
    return at - jax.lax.cummax(jnp.where(documents != jnp.roll(documents, 1, 1), at, 0), axis=1)


def causal_attention(projected: jax.Array, heads: int, documents: jax.Array | None) -> jax.Array:
    """`projected` has each token's queries, keys and values, one after another."""
    rows = projected.shape[:2]
    query, key, value = jnp.unstack(projected.reshape(*rows, 3, heads, -1), axis=2)
    same = None if documents is None else (documents[:, None] == documents[..., None])[:, None]
    mixed = jax.nn.dot_product_attention(query, key, value, mask=same, is_causal=True)
    return mixed.reshape(*rows, -1)


def tied_logits(x: jax.Array, table: jax.Array, dtype: jax.typing.DTypeLike) -> jax.Array:
    x, table = x.astype(dtype), table.astype(dtype)
    return jnp.einsum("blw,vw->blv", x, table, preferred_element_type=jnp.float32)
