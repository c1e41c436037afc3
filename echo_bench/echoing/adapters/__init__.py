"""What `echo` knows of other libraries' loaders."""

import importlib
from typing import Any

from echo_bench.echoing.loader import Loader, is_instance
from echo_bench.echoing.options import Options


def is_prepared(batches: Any) -> bool:
    """Whether it is a loader of Accelerate's."""
    return is_instance(batches, "accelerate.data_loader", "DataLoaderAdapter")


def describe(batches: Any, options: Options) -> Loader:
    # These modules import their libraries, which are loaded already if the source is theirs.
    if is_prepared(batches):
        return importlib.import_module(f"{__name__}.accelerate").describe(batches, options)
    if is_instance(batches, "torch.utils.data", "DataLoader"):
        return importlib.import_module(f"{__name__}.pytorch").TorchLoader(batches, options)
    return Loader(batches, options)
