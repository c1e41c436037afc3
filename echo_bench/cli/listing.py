"""`echo-bench list`"""

from echo_bench.cli.options import Json
from echo_bench.cli.printing import print_json, print_table


def listing(as_json: Json = False) -> None:
    """List the built-in workloads, search spaces, studies and settings."""
    from echo_bench.api import listing as api

    document = api.listing()
    if as_json:
        print_json(document)
        return
    for title, entries in document.items():
        print_table([title, ""], entries.items(), text_columns=2)
        print()
