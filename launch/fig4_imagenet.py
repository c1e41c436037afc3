"""Figure 4: wall time on ImageNet over a network, at factors up to 5.

Command: echo-bench launch sky fig4_imagenet --data gs://BUCKET/DATA
    --out gs://BUCKET/fig4_imagenet --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 97 million steps, before pruning. For each 10 ms that a step takes, that is 2,150
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "imagenet"
    config.arms = [
        "none",
        "before_augment:2",
        "before_augment:3",
        "before_augment:4",
        "before_augment:5",
    ]
    config.trials = 50
    config.searches = 1
    config.confirm = 5
    config.budget = 120_000_000
    config.pilot = True
    return config
