"""Figure 3 in small, on a dense network: where to echo, at a factor of 2.

Command: echo-bench sweep fig3_fashion_mnist --data IDX_FOLDER --out DIR
Hardware: one or two CPU cores.
Cost: about 12 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "fashion_mnist"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    config.width = 128
    config.batch_size = 512
    config.target = 0.86
    config.steps_per_call = 1
    return config
