"""Figure 6 on LM1B: the batch size, at a factor of 2.

Command: echo-bench launch sky fig6_lm1b --data gs://BUCKET/DATA
    --out gs://BUCKET/fig6_lm1b --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 548 million steps, before pruning. For each 10 ms that a step takes, that is 12,180
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "lm1b"
    config.arms = ["none", "batch:2", "before_augment:2"]
    config.trials = 100
    config.budget = 24_000_000
    config.grid = {"batch_size": [64, 256, 1024, 4096]}
    config.overrides = [
        {"when": {"batch_size": 64}, "set": {"budget": 9_000_000}},
        {"when": {"batch_size": 256}, "set": {"budget": 11_000_000}},
        {"when": {"batch_size": 4096}, "set": {"budget": 50_000_000}},
    ]
    config.pilot = True
    return config
