"""Three optimizers with and without echoing, on the digits and their variants.

Command: echo-bench sweep optimizers_digits --out DIR
Hardware: one or two CPU cores.
Cost: about 5 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "digits"
    config.arms = ["none", "before_augment:2"]
    config.trials = 32
    config.grid = {
        "optimizer": ["nesterov", "adamw", "schedule_free_adamw"],
        "variant": ["base", "gelu", "layer_norm", "narrow", "small_init"],
    }
    return config
