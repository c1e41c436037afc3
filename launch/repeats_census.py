"""What a repeat is worth at a factor of 4, on a table.

Command: echo-bench sweep repeats_census --data adult.data --out DIR
Hardware: one or two CPU cores.
Cost: about 1 minute on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "census"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 6
    config.trials = 4
    return config
