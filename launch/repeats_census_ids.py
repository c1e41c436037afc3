"""Whether repeats overfit rare ids: the best loss after one pass over a table.

The census has no ids, so its column fnlwgt is read as categories. Most of its values occur once.

Command: echo-bench sweep repeats_census_ids --data adult.data --out DIR
Hardware: one or two CPU cores.
Cost: about 3 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "census"
    config.arms = ["none", "example:4", "fair:4"]
    config.categories = ["fnlwgt"]
    config.objective = "best_metric"
    config.budget = 114 * 256
    config.searches = 6
    config.trials = 8
    config.space = {"learning_rate": {"min": 0.0003, "max": 0.06, "scaling": "log"}}
    return config
