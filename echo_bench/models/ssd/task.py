"""Detection as a `Task`, on examples as `data.detection` lays them out."""

from functools import partial

import jax

from echo_bench.models.pure import Hparams
from echo_bench.models.ssd.boxes import decode
from echo_bench.models.ssd.loss import match, multibox_loss
from echo_bench.models.ssd.metrics import coco_metrics
from echo_bench.models.ssd.network import Predictions
from echo_bench.models.ssd.nms import suppress
from echo_bench.models.task import DeviceBatch, Task


def detection(most_detections: int = 100, by_size: bool = True) -> Task:
    """SSD's loss and COCO's metrics.

    Args:
        most_detections: How many to keep for an image. COCO's rules allow 100.
        by_size: Whether to report the metrics for small, medium and large objects too.
    """
    return Task(
        loss=_loss,
        measure=partial(_measure, count=most_detections),
        summarize=lambda rows, data: coco_metrics(rows, by_size),
    )


def _loss(outputs: Predictions, batch: DeviceBatch, hparams: Hparams) -> tuple[jax.Array, ...]:
    match_each = jax.vmap(partial(match, defaults=outputs.defaults))
    targets = match_each(batch["boxes"], batch["labels"], batch["crowd"])
    return jax.vmap(multibox_loss)(outputs.logits, outputs.offsets, targets)


def _measure(outputs: Predictions, batch: DeviceBatch, count: int) -> dict[str, jax.Array]:
    boxes, labels, scores = jax.vmap(partial(suppress, count=count))(
        decode(outputs.offsets, outputs.defaults), jax.nn.softmax(outputs.logits)[..., 1:]
    )
    truth = {name: batch[name] for name in ("size", "boxes", "labels", "crowd", "areas")}
    return {**truth, "found_boxes": boxes, "found_labels": labels, "found_scores": scores}
