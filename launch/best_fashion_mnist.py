"""Best against best: echoing against a cache and a smaller batch, behind a slow web server.

Command: echo-bench sweep best_fashion_mnist --data URL --out DIR
Hardware: one or two CPU cores.
Cost: about 20 minutes.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "fashion_mnist"
    config.arms = ["none", "cache", "before_augment:6", "fair:auto"]
    config.guard = False
    config.grid = {"batch_size": [128, 512]}
    config.width = 128
    config.target = 0.86
    config.steps_per_call = 1
    config.confirm = 1
    return config
