"""One file for each engine. `echo-bench launch slurm` is the class `Slurm` in slurm.py."""

import pkgutil

_NAMES = ("slurm", "tpu", "sky", "gke")
ENGINES = {name: pkgutil.resolve_name(f"{__name__}.{name}:{name.title()}") for name in _NAMES}
