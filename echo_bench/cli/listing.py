"""`echo-bench list`"""

from echo_bench.cli.options import Json


def listing(as_json: Json = False) -> None:
    """List the built-in workloads, search spaces and studies."""
    from echo_bench import catalog
    from echo_bench.cli.printing import print_json, print_table
    from echo_bench.config.space import extremes, load_space

    shelves = {
        "workloads": {k: catalog.describe(x) for k, x in catalog.WORKLOADS.entries().items()},
        "spaces": {k: ", ".join(extremes(load_space(k))) for k in catalog.SPACES.entries()},
        "studies": {k: catalog.describe(x) for k, x in catalog.STUDIES.entries().items()},
    }
    if as_json:
        print_json(shelves)
        return
    for title, entries in shelves.items():
        print_table([title, ""], entries.items(), text_columns=2)
        print()
