"""Figure 5 in small: echo factors up to 16, whole and fractional, at two batch sizes.

Command: echo-bench sweep fig5_digits --out DIR
Hardware: one or two CPU cores.
Cost: about 3 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "digits"
    config.arms = [
        "none",
        "before_augment:1.5",
        "before_augment:2",
        "before_augment:2.5",
        "before_augment:4",
        "before_augment:8",
        "before_augment:16",
    ]
    config.searches = 10
    config.budget = 48_000
    config.grid = {"batch_size": [64, 256]}
    config.overrides = [{"when": {"batch_size": 256}, "set": {"budget": 128_000}}]
    return config
