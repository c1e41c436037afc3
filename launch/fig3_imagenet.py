"""Figure 3 on ImageNet: where to echo, at a factor of 2.

Command: echo-bench launch sky fig3_imagenet --data gs://BUCKET/DATA
    --out gs://BUCKET/fig3_imagenet --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 205 million steps, before pruning. For each 10 ms that a step takes, that is 4,560
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "imagenet"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    config.trials = 50
    config.budget = 120_000_000
    config.pilot = True
    return config
