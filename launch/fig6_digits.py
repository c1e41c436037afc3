"""Figure 6 in small: the batch size, at a factor of 2.

Command: echo-bench sweep fig6_digits --out DIR
Hardware: one or two CPU cores.
Cost: about 4 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "digits"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    config.space = "momentum_wide"
    config.searches = 20
    config.budget = 48_000
    config.grid = {"batch_size": [16, 64, 256]}
    config.overrides = [{"when": {"batch_size": 256}, "set": {"budget": 128_000}}]
    return config
