"""Three optimizers with and without echoing, on Fashion-MNIST and a variant.

Command: echo-bench sweep optimizers_fashion_mnist --data IDX_FOLDER --out DIR
Hardware: one or two CPU cores.
Cost: about 40 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "fashion_mnist"
    config.arms = ["none", "before_augment:2"]
    config.searches = 3
    config.trials = 16
    config.grid = {
        "optimizer": ["nesterov", "adamw", "schedule_free_adamw"],
        "variant": ["base", "narrow"],
    }
    return config
