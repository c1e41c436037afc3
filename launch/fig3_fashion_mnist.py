"""Figure 3 in small, on a dense network: where to echo, at a factor of 2.

Command: echo-bench sweep fig3_fashion_mnist --data IDX_FOLDER --out DIR
Hardware: one or two CPU cores.
Cost: COST
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "fashion_mnist"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    return config
