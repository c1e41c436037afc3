"""Figure 7 for example echoing on LM1B: the size of the shuffle buffer.

Command: echo-bench launch sky fig7_lm1b --data gs://BUCKET/DATA
    --out gs://BUCKET/fig7_lm1b --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 105 million steps, before pruning. For each 10 ms that a step takes, that is 2,340
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "lm1b"
    config.arms = ["none", "before_augment:2"]
    config.trials = 100
    config.budget = 24_000_000
    config.grid = {"buffer_size": [100_000, 1_000_000, 10_000_000]}
    config.pilot = True
    return config
