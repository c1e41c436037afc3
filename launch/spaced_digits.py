"""Spaced echoing against the paper's shuffle buffer, with the same memory.

Command: echo-bench sweep spaced_digits --out DIR
Hardware: one or two CPU cores.
Cost: about 2 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "digits"
    config.arms = ["none", "after_augment:4", "before_augment:4"]
    config.space = "momentum_wide"
    config.searches = 20
    config.budget = 48_000
    config.grid = {"spaced": [False, True]}
    return config
