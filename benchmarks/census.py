"""An MLP on the census table (UCI Adult), whose noisy accuracy levels off near its target.

It is the workload of `python -m benchmarks.looks`. `--data` is the file adult.data.
"""

from typing import Any

import numpy as np
import pandas as pd
from flax import nnx

from echo_bench import Data, Workload

_COLUMNS = 15


def data(path: str) -> Data:
    table = pd.read_csv(path, skipinitialspace=True, header=None, dtype=str)
    # Some copies of the file have a header.
    table = table[table[0].str.isdigit()]
    numbers = table[[0, 2, 4, 10, 11, 12]].astype(float)
    categories = pd.get_dummies(table.drop(columns=[*numbers, _COLUMNS - 1]))
    inputs = np.hstack([(numbers - numbers.mean()) / numbers.std(), categories])
    labels = table[_COLUMNS - 1].str.startswith(">").to_numpy(np.int32)
    return Data((inputs.astype(np.float32), labels), classes=["at most 50K", "over 50K"])


def model(data: Data, rngs: nnx.Rngs, width: int = 64) -> Any:
    features = data.train.sample["input"].shape[1]
    first, last = nnx.Linear(features, width, rngs=rngs), nnx.Linear(width, 2, rngs=rngs)
    return nnx.Sequential(first, nnx.relu, last)


workload = Workload(
    data=data, model=model, target=0.849, budget=60_000, batch_size=64, eval_batch_size=4096
)
