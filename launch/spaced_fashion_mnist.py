"""Spaced echoing against the paper's shuffle buffer, in the setting of figure 4 in small.

Command: echo-bench sweep spaced_fashion_mnist --data IDX_FOLDER --out DIR
Hardware: one or two CPU cores.
Cost: about 8 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "fashion_mnist"
    config.arms = ["none", "before_augment:6"]
    config.width = 128
    config.batch_size = 512
    config.target = 0.86
    config.steps_per_call = 1
    config.grid = {"spaced": [False, True]}
    return config
