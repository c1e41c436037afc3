"""Figure 5: echo factors up to 16 on LM1B, at two batch sizes.

Command: echo-bench launch sky fig5_lm1b --data gs://BUCKET/DATA
    --out gs://BUCKET/fig5_lm1b --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 552 million steps, before pruning. For each 10 ms that a step takes, that is 12,280
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "lm1b"
    config.arms = [
        "none",
        "before_augment:2",
        "before_augment:4",
        "before_augment:8",
        "before_augment:16",
    ]
    config.trials = 100
    config.budget = 24_000_000
    config.grid = {"batch_size": [1024, 4096]}
    config.overrides = [{"when": {"batch_size": 4096}, "set": {"budget": 50_000_000}}]
    config.pilot = True
    return config
