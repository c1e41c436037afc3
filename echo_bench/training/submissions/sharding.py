"""Stands in for AlgoPerf's module `jax_sharding_utils`."""

from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


@cache
def get_mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("batch",))


def get_replicate_sharding() -> NamedSharding:
    return NamedSharding(get_mesh(), PartitionSpec())


def get_batch_dim_sharding() -> NamedSharding:
    return NamedSharding(get_mesh(), PartitionSpec("batch"))


def replicate(tree: Any) -> Any:
    return jax.device_put(tree, get_replicate_sharding())


def shard_along_batch_dim(tree: Any) -> Any:
    return jax.device_put(tree, get_batch_dim_sharding())
