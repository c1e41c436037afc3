"""Matches one image's objects to default boxes, and scores the predictions against them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from echo_bench.models.ssd.boxes import area, encode, intersection, iou

MATCH_IOU = 0.5
NEGATIVES_PER_POSITIVE = 3


class Targets(NamedTuple):
    """What each default box should predict.

    Attributes:
        classes: 0 for the background, else 1 + the label of its object.
        offsets: The encoded box of its object, or zeros.
        negative: Whether it is known to be background: it has no object and lies in no crowd.
    """

    classes: jax.Array
    offsets: jax.Array
    negative: jax.Array


def match(boxes: jax.Array, labels: jax.Array, crowd: jax.Array, defaults: jax.Array) -> Targets:
    """Gives each object its best free default box, and every other default box its best object.

    The latter needs an IoU of `MATCH_IOU`. Rows with a negative label are padding.
    """
    single = (labels >= 0) & ~crowd
    overlap = jnp.where(single[:, None], iou(boxes[:, None], defaults), -1)
    claimed = _claim(boxes, single, overlap, defaults)
    owner = jnp.where(claimed >= 0, claimed, overlap.argmax(axis=0))
    positive = (claimed >= 0) | (overlap.max(axis=0) >= MATCH_IOU)
    inside = intersection(boxes[:, None], defaults) >= MATCH_IOU * area(defaults)
    in_crowd = (inside & ((labels >= 0) & crowd)[:, None]).any(axis=0)
    return Targets(
        classes=jnp.where(positive, labels[owner].astype(jnp.int32) + 1, 0),
        offsets=jnp.where(positive[:, None], encode(boxes[owner], defaults), 0),
        negative=~positive & ~in_crowd,
    )


def _claim(
    boxes: jax.Array, single: jax.Array, overlap: jax.Array, defaults: jax.Array
) -> jax.Array:
    """For each default box, the object that has it as its best one, or -1.

    Of objects that want the same one, that with the highest IoU wins, and the others ask again.
    """
    rows = jnp.arange(len(boxes))
    distance = sum(jnp.square(boxes[:, None, side] - defaults[:, side]) for side in range(4))

    def ask(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        claimed, waiting = state
        free = jnp.where(claimed < 0, overlap, -1)
        highest = free.max(axis=1)
        # A small object fits equally well in many default boxes. The nearest has small offsets.
        best = jnp.where(free >= highest[:, None] * (1 - 1e-4), distance, jnp.inf).argmin(axis=1)
        rivals = waiting & (best[:, None] == best)
        wins = waiting & (jnp.where(rivals, highest, -jnp.inf).argmax(axis=1) == rows)
        claimed = claimed.at[jnp.where(wins, best, len(defaults))].set(rows, mode="drop")
        return claimed, waiting & ~wins

    start = (jnp.full(len(defaults), -1), single)
    return jax.lax.while_loop(lambda state: state[1].any(), ask, start)[0]


def multibox_loss(
    logits: jax.Array, offsets: jax.Array, targets: Targets
) -> tuple[jax.Array, jax.Array]:
    """One image's summed loss, and the number of positives to divide it by.

    The loss is smooth L1 on the positives' offsets, plus cross entropy on the positives and on
    the hardest negatives. An image without objects counts as one positive, so it still teaches
    what background looks like, and a batch of such images divides by more than 0.
    """
    positive = targets.classes > 0
    count = jnp.maximum(positive.sum(), 1)
    entropy = optax.softmax_cross_entropy_with_integer_labels(logits, targets.classes)
    misplacement = optax.huber_loss(offsets, targets.offsets).sum(axis=-1)
    ascending = jnp.sort(jnp.where(targets.negative, entropy, 0))
    hardest = jnp.arange(len(entropy)) >= len(entropy) - NEGATIVES_PER_POSITIVE * count
    loss = jnp.sum(entropy + misplacement, where=positive) + jnp.sum(ascending, where=hardest)
    return loss, count.astype(jnp.float32)
