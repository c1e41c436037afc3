"""Figures 3 and 5 in small, on a Transformer: where to echo, and factors up to 16.

Command: echo-bench sweep fig5_text --data FOLDER_OF_SPEECHES --out DIR
Hardware: one or two CPU cores.
Cost: about 2 hours on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "text"
    config.arms = [
        "none",
        "batch:2",
        "before_augment:2",
        "before_augment:4",
        "before_augment:8",
        "before_augment:16",
    ]
    config.searches = 3
    config.trials = 8
    return config
