"""Figure 5 in small, on a Transformer: a factor of 8, with lower rates and more momentum.

Command: echo-bench sweep fig5_text_low_rates --data FOLDER_OF_SPEECHES --out DIR
Hardware: one or two CPU cores.
Cost: about 25 minutes on one core.

In `fig5_text`, this factor's winners lie at the bottom of the learning rate's range. This
space suits the baseline less, so compare with the baseline there.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "text"
    config.arms = ["none", "before_augment:8"]
    config.space = {
        "learning_rate": {"min": 0.015, "max": 0.4, "scaling": "log"},
        "momentum": {"min": 0.9, "max": 0.995, "scaling": "one_minus_log"},
    }
    config.searches = 3
    config.trials = 8
    return config
