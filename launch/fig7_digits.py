"""Figure 7 in small, for example echoing: the size of the shuffle buffer.

Command: echo-bench sweep fig7_digits --out DIR
Hardware: one or two CPU cores.
Cost: about 2 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "digits"
    config.arms = ["none", "after_augment:4"]
    config.searches = 10
    config.budget = 48_000
    config.grid = {"buffer_size": [1, 128, 1024]}
    return config
