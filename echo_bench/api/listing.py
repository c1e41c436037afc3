"""`list`: what is built in."""

from echo_bench import catalog
from echo_bench.config.space import extremes, load_space
from echo_bench.settings import ALL_SETTINGS


def listing() -> dict[str, dict[str, str]]:
    """The document that `list --json` prints: names, each with a line about it."""
    return {
        "workloads": {k: catalog.describe(x) for k, x in catalog.WORKLOADS.entries().items()},
        "spaces": {k: ", ".join(extremes(load_space(k))) for k in catalog.SPACES.entries()},
        "studies": {k: catalog.describe(x) for k, x in catalog.STUDIES.entries().items()},
        "settings": {name: each.help for name, each in ALL_SETTINGS.items()},
    }
