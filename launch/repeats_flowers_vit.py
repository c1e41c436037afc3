"""What a repeat is worth at a factor of 4, on photos with a ViT.

Command: echo-bench sweep repeats_flowers_vit --data FOLDER_OF_FLOWERS --out DIR
Hardware: one or two CPU cores.
Cost: about 6 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "flowers_vit"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 6
    config.trials = 4
    return config
