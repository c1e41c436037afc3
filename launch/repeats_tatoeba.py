"""What a repeat is worth at a factor of 4, on translation.

Command: echo-bench sweep repeats_tatoeba --data deu-eng.zip --out DIR
Hardware: one or two CPU cores.
Cost: about 15 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "tatoeba"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 6
    config.trials = 4
    return config
