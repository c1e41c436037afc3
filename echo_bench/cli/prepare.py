"""`echo-bench prepare`"""

from echo_bench.cli.options import Cache, DataPath, Json, Sets, WorkloadName, changes
from echo_bench.cli.printing import note, print_json, stdout_reserved


def prepare(
    name: WorkloadName,
    data: DataPath = None,
    cache: Cache = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Download and prepare a workload's data, or check your own."""
    changed = changes(sets, data=data, cache=cache)
    from echo_bench.api import prepare as api

    with stdout_reserved():
        document = api.prepare(name, changed)
    if as_json:
        print_json(document)
        return
    for sentence in document["notes"]:
        note(sentence)
    sizes, classes = document["examples"], document["classes"]
    facts = [f"{size:,} {split} examples" for split, size in sizes.items() if size is not None]
    facts += [f"{len(classes):,} classes"] if classes else []
    listed = f": {', '.join(facts)}" if facts else ""
    print(f"The data of {document['workload']} is ready{listed}.")
