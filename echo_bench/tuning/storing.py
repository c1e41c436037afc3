"""Brings a study's folder up to what a request asks for, before any trial runs."""

import logging
from contextlib import suppress

from echo_bench.config import revision
from echo_bench.study.folder import Folder
from echo_bench.study.records import Study

_log = logging.getLogger(__name__)


def store_study(study: Study, folder: Folder) -> None:
    """Creates the study, or merges it with the one that another worker has stored."""
    if not folder.find_study():
        with suppress(FileExistsError):
            folder.write_study(study, new=True)
    stored = folder.read_study()
    if (merged := revision.merged(study, stored, str(folder.path))) != stored:
        folder.write_study(merged)


def take_over(study: Study, folder: Folder, earlier: Folder) -> None:
    """Copies the trials of those cells of an earlier study that are the same in this one."""
    cells = earlier.read_study().cells
    pairs = [(old, new) for new in study.cells for old in cells if old.arm == new.arm]
    changes = [revision.difference(*pair) for pair in pairs]
    for (old, new), change in zip(pairs, changes, strict=True):
        if not change:
            folder.copy_cell(earlier, old, new, study.searches)
    taken = changes.count(None)
    why = f": {changes[0]}" if changes and not taken else ""
    _log.info("Took over %d of %d cells from %s%s.", taken, len(study.cells), earlier.path, why)
