"""Figure 7 for batch echoing on LM1B: shuffling the echoed batches.

Command: echo-bench launch sky fig7_lm1b_batches --data gs://BUCKET/DATA
    --out gs://BUCKET/fig7_lm1b_batches --accelerator v6e-8 --workers 4
Hardware: 8 TPU v6e chips a trial. It has not been run.
Cost: at most 82 million steps, before pruning. For each 10 ms that a step takes, that is 1,820
    chip-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "lm1b"
    config.arms = ["none", "batch:2"]
    config.trials = 100
    config.budget = 24_000_000
    config.grid = {"batch_buffer_size": [1, 10, 100]}
    config.pilot = True
    return config
