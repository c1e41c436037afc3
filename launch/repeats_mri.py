"""What a repeat is worth at a factor of 4, on MRI slices.

Command: echo-bench sweep repeats_mri --data slices.npz --out DIR
Hardware: one or two CPU cores.
Cost: about 4 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "mri"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 6
    config.trials = 4
    return config
