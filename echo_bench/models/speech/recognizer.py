"""What both speech models are: features, subsampling, an encoder, and logits for each frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from echo_bench.models import variants
from echo_bench.models.attention import Sizes
from echo_bench.models.dropout import Dropout
from echo_bench.models.norm import Mode
from echo_bench.models.padding import is_real
from echo_bench.models.pure import Hparams
from echo_bench.models.speech.norms import BatchNorm, LayerNorm
from echo_bench.models.task import DeviceBatch


@dataclass(frozen=True, kw_only=True)
class Design(Sizes):
    """`channels` and `subsampling_activation` are those of the two strided convolutions."""

    channels: int
    subsampling_activation: str = "relu"
    final_norm: bool = True
    virtual_batch_size: int = 32
    momentum: float = 0.999

    def batch_norm(self) -> BatchNorm:
        return BatchNorm(self.width, self.virtual_batch_size, self.momentum)


class Frames(NamedTuple):
    """Values `(batch, frames, ...)`, and how many frames of each clip are real."""

    values: jax.Array
    lengths: jax.Array


# (values, which frames are real, the mode of batch norm, dropout) -> values
Encoder = Callable[[jax.Array, jax.Array, Mode, Dropout], jax.Array]


class Recognizer(nnx.Module):
    """From a batch of clips to `Frames` of logits, one for every four frames of features.

    `features` is `clips -> (values, lengths)`, with `features.bins` values a frame and zeros for
    padding. A speech reader gives one as `data.info["features"]`.
    """

    def __init__(
        self, features: Any, encoder: Encoder, tokens: int, design: Design, rngs: nnx.Rngs
    ) -> None:
        self.features, self.encoder, channels = features, encoder, design.channels
        self.activation = variants.activation(design.subsampling_activation)
        # "SAME" would shift the windows by whether the padded length is even.
        window: dict[str, Any] = {"kernel_size": (3, 3), "strides": 2, "padding": 1}
        xavier = nnx.initializers.xavier_uniform()
        self.convs = nnx.List(
            nnx.Conv(each, channels, **window, kernel_init=xavier, dtype=design.dtype, rngs=rngs)
            for each in (1, channels)
        )
        self.projection = design.linear(-(-features.bins // 4) * channels, design.width, rngs)
        self.norm = LayerNorm(design.width) if design.final_norm else nnx.identity
        self.output = design.linear(design.width, tokens, rngs)

    def __call__(
        self,
        clips: DeviceBatch,
        *,
        train: bool = False,
        key: jax.Array | None = None,
        hparams: Hparams | None = None,
    ) -> Frames:
        x, lengths = self.features(clips)
        x = x[..., None]
        for conv in self.convs:
            x, lengths = self.activation(conv(x)), -(-lengths // 2)
            real = is_real(lengths, x.shape[1])
            x *= real[..., None, None]
        x = jnp.float32(self.projection(x.reshape(*real.shape, -1)))
        x = self.encoder(x, real, Mode.of(train, hparams), Dropout(train, key, hparams))
        return Frames(jnp.float32(self.output(self.norm(x))), lengths)
