"""The single-shot detector of Liu et al. (2016): its network, loss, detections and metrics."""
