"""The fair policy against the paper's buffer at three sizes, at factors up to 16, on text.

Command: echo-bench sweep policies_text --data FOLDER_OF_SPEECHES --out DIR
Hardware: one or two CPU cores.
Cost: about 3 hours on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "text"
    config.arms = ["none", *(f"{x}:{e}" for x in ("example", "fair") for e in (2, 4, 8, 16))]
    config.grid = {"buffer_size": [1024, 4096, 16_384]}
    # Large factors want lower rates and more momentum than the workload's own space holds.
    config.space = {
        "learning_rate": {"min": 0.06, "max": 1.5, "scaling": "log"},
        "momentum": {"min": 0.6, "max": 0.99, "scaling": "one_minus_log"},
    }
    config.searches = 3
    config.trials = 8
    return config
