"""Figure 8 in small: the best accuracy on an equal budget, at a factor of 4.

Command: echo-bench sweep fig8_digits --out DIR
Hardware: one or two CPU cores.
Cost: about 2 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "digits"
    config.arms = ["none", "batch:4", "after_augment:4", "before_augment:4"]
    config.objective = "best_metric"
    return config
