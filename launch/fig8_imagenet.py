"""Figure 8 on ImageNet: the best accuracy on an equal budget, at a factor of 4.

Command: echo-bench launch sky fig8_imagenet --data gs://BUCKET/DATA
    --out gs://BUCKET/fig8_imagenet --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 130 million steps, before pruning. For each 10 ms that a step takes, that is 2,890
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "imagenet"
    config.arms = ["none", "batch:4", "after_augment:4", "before_augment:4"]
    config.objective = "best_metric"
    config.trials = 50
    config.searches = 1
    config.budget = 204_800_000
    config.pilot = True
    return config
