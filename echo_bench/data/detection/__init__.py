"""Object detection: images with boxes, from COCO JSON or TFDS, and their augmentation."""

from echo_bench.data.detection.load import load_detection

__all__ = ["load_detection"]
