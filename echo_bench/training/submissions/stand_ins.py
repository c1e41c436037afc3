"""What published submissions import and no longer find: AlgoPerf itself, and old parts of JAX."""

import sys
from functools import cache, wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench.training.submissions import sharding, spec

PACKAGES = ("algoperf", "algorithmic_efficiency")
_MODULES = {"spec": spec, "jax_sharding_utils": sharding}


@cache
def install() -> None:
    """Only adds names, so all that worked in this process still does."""
    for name in PACKAGES:
        if name not in sys.modules:
            sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
            vars(sys.modules[name]).update(_MODULES)
            sys.modules.update({f"{name}.{key}": module for key, module in _MODULES.items()})
    # Several submissions import it and never use it. It is no longer maintained.
    if not find_spec("jraph"):
        sys.modules["jraph"] = module_from_spec(ModuleSpec("jraph", None))
        vars(sys.modules["jraph"])["__getattr__"] = _needs_jraph
    for name in ("map", "leaves", "flatten", "unflatten", "structure", "transpose"):
        vars(jax).setdefault(f"tree_{name}", getattr(jax.tree, name))
    vars(jax).setdefault("device_put_replicated", lambda tree, devices: with_device_axis(tree))
    clip = jnp.clip

    @wraps(clip)
    def with_old_names(*arguments: Any, **named: Any) -> jax.Array:
        return clip(*arguments, **{key.removeprefix("a_"): x for key, x in named.items()})

    jnp.clip = with_old_names


def _needs_jraph(name: str) -> None:
    raise AttributeError(f"jraph.{name} is not installed. Run: pip install jraph")


def with_device_axis(tree: Any) -> Any:
    """A copy for each device along a new first axis, as `pmap` takes it."""
    stacked = jax.tree.map(lambda x: np.broadcast_to(x, (jax.device_count(), *np.shape(x))), tree)
    return sharding.shard_along_batch_dim(jax.tree.map(np.array, stacked))
