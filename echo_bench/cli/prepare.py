"""`echo-bench prepare`"""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from echo_bench.cli.options import Cache, DataPath, Json, Sets, WorkloadName, changes
from echo_bench.errors import InputError

if TYPE_CHECKING:
    from echo_bench.config.request import Request
    from echo_bench.data.dataset import Data


def prepare(
    name: WorkloadName,
    data: DataPath = None,
    cache: Cache = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Download and prepare a workload's data, or check your own."""
    changed = changes(sets, data=data, cache=cache)
    from echo_bench.cli.printing import note, print_json
    from echo_bench.config.request import resolve

    request = resolve(name, changed)
    loaded = _load(request)
    sizes = {"train": loaded.train.size, "validation": loaded.validation.size}
    if as_json:
        classes, notes = list(loaded.classes), list(loaded.notes)
        print_json(
            {"workload": request.name, "examples": sizes, "classes": classes, "notes": notes}
        )
        return
    for sentence in loaded.notes:
        note(sentence)
    facts = [f"{size:,} {split} examples" for split, size in sizes.items() if size is not None]
    facts += [f"{len(loaded.classes):,} classes"] if loaded.classes else []
    print(f"The data of {request.name} is ready" + (f": {', '.join(facts)}." if facts else "."))


def _load(request: "Request") -> "Data":
    """Loads the data as a run would, and prepares each TFDS data set that it turns out to need."""
    from echo_bench.cli.printing import note
    from echo_bench.data.tfds import NotPrepared
    from echo_bench.tuning.rig import Rig

    prepared = set()
    while True:
        try:
            return Rig(request).data(request.config)
        except NotPrepared as error:
            missing = error
        if missing.name in prepared:
            raise InputError(
                f"TFDS prepared {missing.name}, but it cannot be found in {missing.folder}. "
                "Give --data the folder that TFDS names above."
            )
        prepared.add(missing.name)
        note(f"Preparing {missing.name} in {missing.folder}")
        # TFDS prints part of its progress to standard output.
        with redirect_stdout(sys.stderr):
            missing.prepare()
