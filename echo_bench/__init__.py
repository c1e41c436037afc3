"""Measure whether data echoing helps, and echo in your own training loop."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from echo_bench.api.calls import load_model as load_model
    from echo_bench.api.calls import profile as profile
    from echo_bench.api.calls import sweep as sweep
    from echo_bench.api.calls import target as target
    from echo_bench.api.calls import train as train
    from echo_bench.data.dataset import Data as Data
    from echo_bench.data.splits.generators import Examples as Examples
    from echo_bench.echoing.call import echo as echo
    from echo_bench.echoing.policy import Policy as Policy
    from echo_bench.errors import InputError as InputError
    from echo_bench.models.language import next_token as next_token
    from echo_bench.models.pure import Model as Model
    from echo_bench.models.task import Task as Task
    from echo_bench.models.task import classification as classification
    from echo_bench.models.task import regression as regression
    from echo_bench.report.loaded_study import load as load
    from echo_bench.training.optimizers import Optimizer as Optimizer
    from echo_bench.training.schedules import Schedule as Schedule
    from echo_bench.workload import Workload as Workload

# Names load on first use, so that `echo` never imports JAX and `--help` imports next to nothing.
_MODULES = {
    "Data": "echo_bench.data.dataset",
    "Examples": "echo_bench.data.splits.generators",
    "InputError": "echo_bench.errors",
    "Model": "echo_bench.models.pure",
    "Optimizer": "echo_bench.training.optimizers",
    "Policy": "echo_bench.echoing.policy",
    "Schedule": "echo_bench.training.schedules",
    "Task": "echo_bench.models.task",
    "Workload": "echo_bench.workload",
    "classification": "echo_bench.models.task",
    "echo": "echo_bench.echoing.call",
    "load": "echo_bench.report.loaded_study",
    "next_token": "echo_bench.models.language",
    "regression": "echo_bench.models.task",
    **dict.fromkeys(("load_model", "profile", "sweep", "target", "train"), "echo_bench.api.calls"),
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
