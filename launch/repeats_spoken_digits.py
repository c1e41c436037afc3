"""What a repeat is worth at a factor of 4, on speech.

Command: echo-bench sweep repeats_spoken_digits --data FOLDER_OF_CLIPS --out DIR
Hardware: one or two CPU cores.
Cost: about 20 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "spoken_digits"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 6
    config.trials = 4
    return config
