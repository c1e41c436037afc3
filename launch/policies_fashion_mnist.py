"""The fair policy against the paper's buffer at three sizes, at factors up to 16, on Fashion-MNIST.

Command: echo-bench sweep policies_fashion_mnist --data IDX_FOLDER --out DIR
Hardware: one or two CPU cores.
Cost: about 20 minutes on one core.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.workload = "fashion_mnist"
    config.arms = ["none", *(f"{x}:{e}" for x in ("example", "fair") for e in (2, 4, 8, 16))]
    config.grid = {"buffer_size": [4096, 16_384, 65_536]}
    config.width = 128
    config.batch_size = 512
    config.target = 0.86
    config.steps_per_call = 1
    config.searches = 3
    config.trials = 8
    return config
