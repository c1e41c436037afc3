"""What a repeat is worth at a factor of 4, on molecules.

Command: echo-bench sweep repeats_molecules --data tox21.csv.gz --out DIR
Hardware: one or two CPU cores.
Cost: about 45 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "molecules"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 5
    config.trials = 4
    return config
