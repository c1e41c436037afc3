"""What a repeat is worth at a factor of 4, on OGB's molecules.

Command: echo-bench launch sky repeats_ogbg --data gs://BUCKET/DATA
    --out gs://BUCKET/repeats_ogbg --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 25 million steps, before pruning. For each 10 ms that a step takes, that is 550
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "ogbg"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 3
    config.trials = 16
    config.pilot = True
    return config
