"""A ResNet backbone, ever smaller feature maps on top of it, and predictions from each.

A box is (left, top, right, bottom), in shares of the image's width and height.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from echo_bench.models.layers import activation, scaled
from echo_bench.models.norm import Mode
from echo_bench.models.pure import Hparams
from echo_bench.models.resnet import RESNET_34_FOR_SSD, Architecture, Backbone, Layers
from echo_bench.models.weights import fingerprint, load_weights

# Nearly every default box is background. Starting there spares the first steps a large loss.
_FIRST_BACKGROUND_SHARE = 0.99


@dataclass(frozen=True)
class Extra:
    """A 1x1 convolution to half of `channels`, then a 3x3 one that shrinks the map.

    It halves the map's side, or with `halve=False` takes one cell off each edge.
    """

    channels: int
    halve: bool = True


@dataclass(frozen=True)
class Design:
    """The shape of a detector. Its maps are the backbone's last one and one for each extra.

    Attributes:
        scales: The side of each map's smallest square, as a share of the image's, and one more
            for the last map's larger square.
        aspects: For each map, the ratios of long to short side of its other default boxes.
    """

    backbone: Architecture
    extras: tuple[Extra, ...]
    scales: tuple[float, ...]
    aspects: tuple[tuple[float, ...], ...]


# At 300 pixels its maps are 38, 19, 10, 5, 3 and 1 cells wide, with 8,732 default boxes.
SSD_300 = Design(
    backbone=RESNET_34_FOR_SSD,
    extras=(Extra(512), Extra(512), Extra(256), Extra(256, halve=False), Extra(256, halve=False)),
    scales=(0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05),
    aspects=((2,), (2, 3), (2, 3), (2, 3), (2,), (2,)),
)


class Predictions(NamedTuple):
    """What the network says of every default box, in float32.

    Attributes:
        logits: (images, default boxes, 1 + classes), with the background first.
        offsets: (images, default boxes, 4), as `task.encode` gives them.
        defaults: (default boxes, 4).
    """

    logits: jax.Array
    offsets: jax.Array
    defaults: jax.Array


class Shrink(nnx.Module):
    """The layers of an `Extra`."""

    def __init__(self, inputs: int, extra: Extra, layers: Layers, rngs: nnx.Rngs) -> None:
        self.activation, self.halve = activation(layers.activation), extra.halve
        middle = extra.channels // 2
        self.conv1 = layers.conv(inputs, middle, 1, 1, rngs)
        self.conv2 = layers.conv(middle, extra.channels, 3, 2 if extra.halve else 1, rngs)
        self.bn1, self.bn2 = layers.norm(middle), layers.norm(extra.channels)

    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        x = self.conv2(self.activation(self.bn1(self.conv1(x), mode)))
        return self.activation(self.bn2(x if self.halve else x[:, 1:-1, 1:-1], mode))


class SSD(nnx.Module):
    """A detector of `classes` kinds of object in square images with pixels from 0 to 255.

    `backbone_weights` is a file for `weights.load_weights`; without it the backbone starts random.
    """

    def __init__(
        self,
        design: Design,
        classes: int,
        layers: Layers,
        backbone_weights: str = "",
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.design, self.classes = design, classes
        self.backbone = Backbone(design.backbone, layers, rngs=rngs)
        if backbone_weights:
            load_weights(self.backbone, backbone_weights)
        channels = [self.backbone.channels, *(extra.channels for extra in design.extras)]
        self.extras = nnx.List(
            Shrink(inputs, extra, layers, rngs)
            for inputs, extra in zip(channels, design.extras, strict=False)
        )
        self.heads = nnx.List(
            _head(inputs, 2 + 2 * len(aspects), classes, layers, rngs)
            for inputs, aspects in zip(channels, design.aspects, strict=True)
        )

    def __call__(
        self, images: jax.Array, train: bool = False, hparams: Hparams | None = None
    ) -> Predictions:
        mode = Mode.of(train, hparams)
        maps = [self.backbone.features(images, mode)]
        for extra in self.extras:
            maps.append(extra(maps[-1], mode))
        rows, defaults = [], []
        for level, (x, head) in enumerate(zip(maps, self.heads, strict=True)):
            scales, aspects = self.design.scales[level : level + 2], self.design.aspects[level]
            defaults.append(default_boxes(x.shape[1], scales[0], scales[1], aspects))
            rows.append(head(x).reshape(len(images), len(defaults[-1]), -1))
        outputs = jnp.concatenate(rows, axis=1).astype(jnp.float32)
        return Predictions(outputs[..., 4:], outputs[..., :4], jnp.asarray(np.vstack(defaults)))


def default_boxes(
    cells: int, scale: float, next_scale: float, aspects: Sequence[float]
) -> np.ndarray:
    """The default boxes of a square feature map, by row, then column, then shape.

    Each cell has a square of side `scale`, a square between that and `next_scale`, and a wide and
    a tall box for each of `aspects`. No side is longer than the image's.
    """
    between = math.sqrt(scale * next_scale)
    shapes = [(scale, scale), (between, between)]
    for aspect in aspects:
        long, short = scale * math.sqrt(aspect), scale / math.sqrt(aspect)
        shapes += [(long, short), (short, long)]
    halves = np.minimum(shapes, 1) / 2
    steps = (np.arange(cells) + 0.5) / cells
    centres = np.stack(np.meshgrid(steps, steps), axis=-1)[:, :, None]
    corners = np.concatenate([centres - halves, centres + halves], axis=-1)
    return corners.reshape(-1, 4).astype(np.float32)


def weights_fingerprint(design: Design, backbone_weights: str) -> str:
    """A hash of the file's content, or "" for no file. Refuses one that does not fit `design`."""
    if not backbone_weights:
        return ""
    nnx.eval_shape(lambda: SSD(design, 1, Layers(1), backbone_weights, rngs=nnx.Rngs(0)))
    return fingerprint(backbone_weights)


def _head(inputs: int, shapes: int, classes: int, layers: Layers, rngs: nnx.Rngs) -> nnx.Conv:
    """Puts out four offsets and the logits for each of a cell's default boxes."""
    bias = np.zeros((shapes, 4 + 1 + classes), np.float32)
    bias[:, 4] = math.log(classes * _FIRST_BACKGROUND_SHARE / (1 - _FIRST_BACKGROUND_SHARE))
    normal = scaled(nnx.initializers.normal(0.01), layers.init_scale)
    conv = partial(nnx.Conv, kernel_init=normal, bias_init=nnx.initializers.constant(bias.ravel()))
    return conv(inputs, bias.size, (3, 3), dtype=layers.dtype, rngs=rngs)
