"""What a repeat is worth at a factor of 4, on LibriSpeech with DeepSpeech.

Command: echo-bench launch slurm repeats_librispeech_deepspeech --data /datasets/LibriSpeech
    --out runs/repeats_librispeech_deepspeech --workers 4 --gpus 8
Hardware: 8 GPUs a trial, with the data on a disk. It has not been run.
Cost: at most 18 million steps, before pruning. For each 10 ms that a step takes, that is 410
    GPU-hours. Give --max-hours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "librispeech_deepspeech"
    config.arms = ["none", "cache", "example:4", "fair:4"]
    config.searches = 3
    config.trials = 16
    config.pilot = True
    return config
