"""Figure 6 on ImageNet: the batch size, at a factor of 2.

Command: echo-bench launch sky fig6_imagenet --data gs://BUCKET/DATA
    --out gs://BUCKET/fig6_imagenet --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 1,094 million steps, before pruning. For each 10 ms that a step takes, that is 24,310
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "imagenet"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    config.trials = 50
    config.budget = 120_000_000
    config.grid = {"batch_size": [256, 1024, 4096, 16384]}
    config.overrides = [{"when": {"batch_size": 16384}, "set": {"budget": 160_000_000}}]
    config.pilot = True
    return config
