"""What a repeat is worth at a factor of 4, on WMT's German to English.

Command: echo-bench launch sky repeats_wmt --data gs://BUCKET/DATA
    --out gs://BUCKET/repeats_wmt --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 58 million steps, before pruning. For each 10 ms that a step takes, that is 1,280
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "wmt"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 3
    config.trials = 16
    config.pilot = True
    return config
