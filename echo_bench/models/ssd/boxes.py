"""Geometry. A box is (left, top, right, bottom), in shares of the image's width and height."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

# SSD's "variances": offsets are divided by these, so that they are about 1 in size.
CENTRE_UNIT, SIZE_UNIT = 0.1, 0.2
_TINY = 1e-12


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


def area(boxes: jax.Array) -> jax.Array:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: jax.Array, second: jax.Array) -> jax.Array:
    """The area that boxes share. The leading axes broadcast."""

    def shared(axis: int) -> jax.Array:
        start = jnp.maximum(first[..., axis], second[..., axis])
        end = jnp.minimum(first[..., axis + 2], second[..., axis + 2])
        return jnp.maximum(end - start, 0)

    return shared(0) * shared(1)


def iou(first: jax.Array, second: jax.Array) -> jax.Array:
    """Intersection over union, and 0 between empty boxes. The leading axes broadcast."""
    shared = intersection(first, second)
    return shared / jnp.maximum(area(first) + area(second) - shared, _TINY)


def encode(boxes: jax.Array, defaults: jax.Array) -> jax.Array:
    """The offsets that turn each default box into its box: two of the centre, two of the size."""
    (centre, size), (default_centre, default_size) = _centred(boxes), _centred(defaults)
    shift = (centre - default_centre) / default_size
    stretch = jnp.log(jnp.maximum(size, _TINY) / default_size)
    return jnp.concatenate([shift / CENTRE_UNIT, stretch / SIZE_UNIT], axis=-1)


def decode(offsets: jax.Array, defaults: jax.Array) -> jax.Array:
    """The inverse of `encode`, cut off at the image's edges."""
    default_centre, default_size = _centred(defaults)
    centre = default_centre + CENTRE_UNIT * offsets[..., :2] * default_size
    half = default_size * jnp.exp(SIZE_UNIT * offsets[..., 2:]) / 2
    return jnp.concatenate([centre - half, centre + half], axis=-1).clip(0, 1)


def _centred(boxes: jax.Array) -> tuple[jax.Array, jax.Array]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
