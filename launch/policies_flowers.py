"""The fair policy against the paper's buffer at two sizes, at factors up to 16, on photos.

Command: echo-bench sweep policies_flowers --data FOLDER_OF_FLOWERS --out DIR
Hardware: one or two CPU cores.
Cost: about 70 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "flowers"
    config.arms = ["none", *(f"{x}:{e}" for x in ("example", "fair") for e in (2, 4, 8, 16))]
    config.grid = {"buffer_size": [512, 4096]}
    config.searches = 3
    config.trials = 6
    return config
