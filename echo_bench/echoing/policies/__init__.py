"""The policies by name. Each is one file here, which assigns a `Policy` to `POLICY`."""

from importlib import import_module

from echo_bench.echoing.policy import Policy

_FILES = ("shuffle", "spaced", "fair")
POLICIES: dict[str, Policy] = {x: import_module(f"{__name__}.{x}").POLICY for x in _FILES}
