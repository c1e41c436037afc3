"""Five arms on the digits, each tuned by 5 searches of 16 trials.

Command: echo-bench demo
Hardware: any laptop.
Cost: under 60 seconds on two cores.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "digits"
    config.arms = ["none", "batch:4", "after_augment:4", "before_augment:4", "fair:4"]
    config.searches = 5
    config.trials = 16
    return config
