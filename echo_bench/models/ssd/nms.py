"""Non-maximum suppression, with fixed shapes so that it runs on the device."""

import jax
import jax.numpy as jnp

from echo_bench.models.ssd.boxes import iou

NMS_IOU = 0.5
LEAST_SCORE = 0.05


def suppress(
    boxes: jax.Array, scores: jax.Array, count: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The boxes, labels and scores of one image's `count` best detections, best first.

    The result is that of greedy suppression within each class over all boxes, with no shortlist.
    Detections come out in order of score, so only `count` rounds are needed, and each touches one
    class. Where fewer are left above `LEAST_SCORE`, the remaining labels are -1.

    Args:
        boxes: (boxes, 4).
        scores: (boxes, classes).
    """

    def take_best(state: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, tuple]:
        left, best_of_class = state
        label = best_of_class.argmax()
        row = left[label]
        index = row.argmax()
        box, score = boxes[index], row[index]
        # An empty box does not overlap itself.
        gone = (iou(box, boxes) > NMS_IOU) | (jnp.arange(len(boxes)) == index)
        row = jnp.where(gone, 0, row)
        state = left.at[label].set(row), best_of_class.at[label].set(row.max())
        return state, (box, jnp.where(score > 0, label, -1), score)

    # The comparison also removes the NaNs of a model that has diverged.
    usable = (scores > LEAST_SCORE) & jnp.isfinite(boxes).all(axis=-1, keepdims=True)
    left = jnp.where(usable, scores, 0).T
    return jax.lax.scan(take_best, (left, left.max(axis=1)), length=count)[1]
