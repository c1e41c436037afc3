"""Figure 3 on CIFAR-10: where to echo, at a factor of 2.

Command: echo-bench launch sky fig3_cifar10 --data gs://BUCKET/DATA
    --out gs://BUCKET/fig3_cifar10 --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 525 million steps, before pruning. For each 10 ms that a step takes, that is 11,670
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "cifar10"
    config.arms = ["none", "batch:2", "after_augment:2", "before_augment:2"]
    config.trials = 100
    config.budget = 19_200_000
    config.pilot = True
    return config
