"""Figure 3 in small, on a detector: where to echo, at a factor of 2.

Command: echo-bench sweep fig3_bccd --data FOLDER_OF_BCCD --out DIR
Hardware: one or two CPU cores.
Cost: about 20 minutes on one core, and 40 with --grid batch_size=4 --trials 32, as published.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "bccd"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    # The warm-up is a share of the steps, so a fixed one would be twice as long with echoing.
    config.space = {
        "learning_rate": {"min": 0.03, "max": 1, "scaling": "log"},
        "momentum": {"min": 0.5, "max": 0.95, "scaling": "one_minus_log"},
        "warmup_factor": {"min": 0.02, "max": 0.4, "scaling": "log"},
        "first_drop_factor": {"min": 0.08, "max": 0.9, "scaling": "log"},
    }
    config.searches = 3
    config.trials = 16
    return config
