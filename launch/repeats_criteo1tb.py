"""What a repeat is worth at a factor of 4, on Criteo's clicks.

Command: echo-bench launch slurm repeats_criteo1tb --data /datasets/criteo
    --out runs/repeats_criteo1tb --workers 4 --gpus 8
Hardware: 8 GPUs a trial, with the data on a disk. It has not been run.
Cost: at most 5 million steps, before pruning. For each 10 ms that a step takes, that is 100
    GPU-hours. A trial's evaluations read up to 13 billion rows, against 2.8 billion to train. Give
    --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "criteo1tb"
    # The budget is within the first epoch, so a cache would serve nothing.
    config.arms = ["none", "example:4", "fair:4"]
    config.searches = 3
    config.trials = 16
    config.pilot = True
    return config
