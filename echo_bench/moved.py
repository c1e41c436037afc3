"""Keeps the import paths of released modules working after they have moved."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old name: new name. The old name's package must still exist, or be listed here too.
MOVED = {
    "echo_bench.api.python": "echo_bench.notebook.calls",
    "echo_bench.data.augment": "echo_bench.data.images.augment",
    "echo_bench.data.box_augment": "echo_bench.data.detection.box_augment",
    "echo_bench.data.shift": "echo_bench.data.images.shift",
    "echo_bench.report.tensorboard": "echo_bench.loggers.tensorboard",
}


class MovedModules(MetaPathFinder, Loader):
    """On `sys.meta_path`, it answers an import of an old name with the module of the new one."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever `sys.modules` holds under its name after this call.
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
