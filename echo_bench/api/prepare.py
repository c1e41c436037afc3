"""`prepare`: fetch a workload's data, or check the user's own."""

import logging
from typing import Any

from echo_bench.config.request import Changes, Request, resolve
from echo_bench.data.dataset import Data
from echo_bench.data.given import describe
from echo_bench.data.tfds import NotPrepared
from echo_bench.errors import InputError
from echo_bench.tuning.prepared import PreparedWorkload

_log = logging.getLogger(__name__)


def prepare(name: str, changes: Changes) -> dict[str, Any]:
    """The document that `prepare --json` prints."""
    request = resolve(name, changes)
    data = _load(request)
    return {
        "workload": request.name,
        "examples": {"train": data.train.size, "validation": data.validation.size},
        "classes": list(data.classes),
        "notes": describe(data),
    }


def _load(request: Request) -> Data:
    """Loads the data as a run would, and prepares each TFDS data set that it turns out to need."""
    prepared = set()
    while True:
        try:
            return PreparedWorkload(request).data(request.config.shared)
        except NotPrepared as error:
            missing = error
        if missing.name in prepared:
            raise InputError(
                f"TFDS prepared {missing.name}, but it cannot be found in {missing.folder}. "
                "Give --data the folder that TFDS names above."
            )
        prepared.add(missing.name)
        _log.info("Preparing %s in %s", missing.name, missing.folder)
        missing.prepare()
