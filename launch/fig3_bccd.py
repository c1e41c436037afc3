"""Figure 3 in small, on a detector: where to echo, at a factor of 2.

Command: echo-bench sweep fig3_bccd --data FOLDER_OF_BCCD --out DIR
Hardware: one or two CPU cores.
Cost: about 5 minutes.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "bccd"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    config.searches = 3
    config.trials = 8
    return config
