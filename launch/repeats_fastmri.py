"""What a repeat is worth at a factor of 4, on fastMRI's knees.

Command: echo-bench launch slurm repeats_fastmri --data /datasets/fastmri
    --out runs/repeats_fastmri --workers 4 --gpus 8
Hardware: 8 GPUs a trial, with the data on a disk. It has not been run.
Cost: at most 9 million steps, before pruning. For each 10 ms that a step takes, that is 190
    GPU-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "fastmri"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 3
    config.trials = 16
    config.pilot = True
    return config
