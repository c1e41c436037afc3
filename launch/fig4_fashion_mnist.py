"""Figure 4 in small: wall time with the data behind a slow web server, at factors up to 6.

Command: echo-bench sweep fig4_fashion_mnist --data URL --out DIR
Hardware: one or two CPU cores.
Cost: about 25 minutes.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "fashion_mnist"
    config.arms = [
        "none",
        "before_augment:2",
        "before_augment:3",
        "before_augment:4",
        "before_augment:5",
        "before_augment:6",
        "before_augment:auto",
    ]
    config.width = 128
    config.batch_size = 512
    config.target = 0.86
    config.steps_per_call = 1
    config.confirm = 1
    return config
