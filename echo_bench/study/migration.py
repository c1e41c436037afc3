"""All that is known of the studies that earlier releases stored. No other file knows their formats.

Format 1 is that of commit f0e1b98, and format 2 that of 984cac0. A study is brought up to date as
it is read, and its files change only when a sweep adds to it.
"""

import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from echo_bench.credentials import is_credential
from echo_bench.settings import ALL_SETTINGS, CELL_SETTINGS, Settings, key_of, ours
from echo_bench.storage import files
from echo_bench.study.records import Trial

FORMAT_VERSION = 3
# The built-in readers' options, with what a study got before they came or their default changed.
EARLIER_OPTIONS = {
    "record_order": "index",
    "crop": "centre",
    "smallest_crop": 0.12,
    "decimal": "auto",
    "group_by": "none",
    "allow_overlap": True,
    "pack": False,
    "tokenizer": None,
}
# Built-in names that a stored study may have given to a file of its own, which then goes first.
LATER_ALGORITHMS = {"muon", "wsd"}
# Built-in workloads that were edited and train as before: today's hash, and the stored one.
STORED_HASHES = {
    "ae4b7a0050038009": "0be33cc5d1d2598e",  # bccd
    "849f0f499905fc36": "abbf48b4ce2615c8",  # cifar10
    "10aa5ed860b9e357": "031107df21ae9dd1",  # coco
    "da2dda9ebcdfa13c": "7e5aa382109a343a",  # digits
    "7272e044ad274801": "33dd2c9637301ab1",  # fashion_mnist
    "866d394f02469b8f": "20a695cc6f1af375",  # flowers
    "ad9441a84c9b04c3": "6658576597db8d54",  # imagenet
    "cfbf06722653b69b": "6961b59afaded5f3",  # text
}
# Modules that have moved, and the names under which the stored hashes of source have them.
STORED_MODULES = {
    "echo_bench.data.images.augment": "echo_bench.data.augment",
    "echo_bench.data.images.shift": "echo_bench.data.shift",
    "echo_bench.data.detection.box_augment": "echo_bench.data.box_augment",
}
# Our keys in format 1. Its studies and format 2's do not say which keys are the workload's.
_FORMAT_1 = """
    arms trials searches grid overrides confirm confirm_full data cache buffer_on_device pilot prune
    cohort_size checkpoint_seconds keep_weights workers seed variant objective metric goal target
    stop_at budget batch_size buffer_size batch_buffer_size spaced max_factor shards eval_every
    eval_batch_size microbatch_size steps_per_call precision optimizer schedule space variants
    optimizer_files given
"""
# The keys that each later format brought, and the settings whose default is not "as before".
_BROUGHT = {
    2: "memory placement halving spill tensorboard wandb policy_files schedule_files",
    3: "guard drop_behind weights freeze",
}
_EARLIER_SETTINGS: dict[str, object] = {
    "placement": "all_devices",
    "guard": False,
    "drop_behind": False,
}
_EARLIER_SETTINGS |= {"weights": None, "freeze": None}


def upgraded_study(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """The content of a study.json of any version, as today's has it."""
    known = " ".join([_FORMAT_1, *(x for since, x in _BROUGHT.items() if since <= version)]).split()
    config = stored["config"]
    if version < FORMAT_VERSION or "own_names" not in stored:
        stored["own_names"] = [x for x in config if x not in known or ours(x) in config]
    for values in [config, *(cell["settings"] for cell in stored["cells"])]:
        for name, earlier in _EARLIER_SETTINGS.items():
            if (key := key_of(name, stored["own_names"])) not in values or name not in known:
                values[key] = earlier
        # A later setting gets its default, also where the workload has its name.
        for name, setting in (ALL_SETTINGS if values is config else CELL_SETTINGS).items():
            if name in stored["own_names"]:
                values.setdefault(ours(name), setting.default)
        # Their splits took no account of copies or groups.
        for name in ("group_by", "allow_overlap"):
            values.setdefault(name, EARLIER_OPTIONS[name])
        for name in _credentials(values) - set(stored["studied"]):
            del values[name]
    for cell in stored["cells"] if version < 3 else ():
        # A submission took its loss on whole batches, where dropout draws other masks.
        cell.get("fingerprints", {}).setdefault("padding", "whole")
        # A `host_augment` that crops was given the padding too.
        cell.get("fingerprints", {}).setdefault("cropping", "padded")
        # `clip` and `ema` were ignored in a cell whose optimizer did not read them.
        cell.get("fingerprints", {}).setdefault("additions", "none")
    return stored


def upgraded_rerun(rerun: Trial) -> Trial:
    """Format 1 charged each rerun for a compilation that it did not wait for."""
    if not rerun.compile_seconds or rerun.elapsed_seconds is None:
        return rerun
    elapsed = max(rerun.elapsed_seconds - rerun.compile_seconds, 0)
    return replace(rerun, elapsed_seconds=elapsed, compile_seconds=0.0)


def earlier_eval_every(settings: Settings) -> int:
    """Format 1 had no equal looks. Where nothing was set, it evaluated after this many steps."""
    return max(1, settings.budget // settings.batch_size // 100)


def _credentials(values: Mapping[str, object]) -> set[str]:
    return {key for key, x in values.items() if is_credential(key) and isinstance(x, str | None)}


def orbax_files(archive: ZipFile) -> dict[str, memoryview]:
    """The arrays of a checkpoint of format 1. A later one has none of these."""
    names = (x for x in archive.namelist() if x.startswith("arrays/") and ".." not in x)
    return {name: memoryview(archive.read(name)) for name in names}


def upgraded_contents(
    contents: Mapping[str, memoryview], checkpointer: Callable[[], Any]
) -> Mapping[str, memoryview]:
    """What `orbax_files` gave, as a checkpoint holds it today."""
    if not any(name.startswith("arrays/") for name in contents):
        return contents
    with tempfile.TemporaryDirectory() as folder:
        for name, content in contents.items():
            files.write_bytes(Path(folder, name), content)
        trials = {x.name: checkpointer().restore(x)["leaves"] for x in Path(folder).glob("*/*")}
    # It left out arrays without elements.
    layout = {i: [x if x is None else (x.dtype.name, x.shape) for x in trials[i]] for i in trials}
    return {"layout.json": memoryview(json.dumps(layout).encode())} | {
        f"{index}/{number}": memoryview(b"" if leaf is None else leaf.tobytes())
        for index, leaves in trials.items()
        for number, leaf in enumerate(leaves)
    }
