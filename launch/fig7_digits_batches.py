"""Figure 7 in small, for batch echoing: shuffling the echoed batches.

Command: echo-bench sweep fig7_digits_batches --out DIR
Hardware: one or two CPU cores.
Cost: about 1 minute on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "digits"
    config.arms = ["none", "batch:4"]
    config.space = "momentum_wide"
    config.searches = 10
    config.budget = 48_000
    config.grid = {"batch_buffer_size": [1, 4, 16]}
    return config
