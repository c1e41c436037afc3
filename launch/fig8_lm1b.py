"""Figure 8 on LM1B: the best cross entropy on an equal budget, at a factor of 4.

Command: echo-bench launch sky fig8_lm1b --data gs://BUCKET/DATA
    --out gs://BUCKET/fig8_lm1b --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 21 million steps, before pruning. For each 10 ms that a step takes, that is 470 chip-
    hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "lm1b"
    config.arms = ["none", "batch:4", "before_augment:4"]
    config.objective = "best_metric"
    config.trials = 100
    config.searches = 1
    config.budget = 24_000_000
    config.pilot = True
    return config
