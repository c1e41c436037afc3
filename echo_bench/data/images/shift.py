"""Shift augmentation."""

import jax
import jax.numpy as jnp


def shift(key: jax.Array, image: jax.Array, most: int) -> jax.Array:
    """Moves an image by up to `most` pixels along each axis, and fills the gap with zeros."""
    padding = [(most, most)] * 2 + [(0, 0)] * (image.ndim - 2)
    # `randint` would run the generator three times, which triples the time to compile.
    row, column = (jax.random.bits(key, (2,)) % (2 * most + 1)).astype(int)
    corner = [row, column] + [0] * (image.ndim - 2)
    return jax.lax.dynamic_slice(jnp.pad(image, padding), corner, image.shape)
