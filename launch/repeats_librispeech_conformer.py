"""What a repeat is worth at a factor of 4, on LibriSpeech with a Conformer.

Command: echo-bench launch slurm repeats_librispeech_conformer --data /datasets/LibriSpeech
    --out runs/repeats_librispeech_conformer --workers 4 --gpus 8
Hardware: 8 GPUs a trial, with the data on a disk. It has not been run.
Cost: at most 36 million steps, before pruning. For each 10 ms that a step takes, that is 810
    GPU-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "librispeech_conformer"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 3
    config.trials = 16
    config.pilot = True
    return config
