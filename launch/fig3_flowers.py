"""Figure 3 in small, on a ResNet: where to echo, at a factor of 2.

Command: echo-bench sweep fig3_flowers --data FOLDER_OF_FLOWERS --out DIR
Hardware: one or two CPU cores.
Cost: about 12 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "flowers"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    config.searches = 3
    config.trials = 8
    return config
