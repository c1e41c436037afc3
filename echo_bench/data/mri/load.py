"""Loads MRI volumes as slices with a `target`, its `kspace`, a `mask` and the volume's `peak`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from echo_bench.data.batch import Batch, in_memory
from echo_bench.data.cache import cached_arrays, digest
from echo_bench.data.dataset import MAX_KEPT_BYTES, Data, hold_out_groups, hold_out_note
from echo_bench.data.finding import find_files, stamps
from echo_bench.data.mri import volumes
from echo_bench.data.mri.masks import fixed_mask
from echo_bench.data.progress import Progress
from echo_bench.data.summary import Unreadable
from echo_bench.errors import InputError

# Neighbouring slices look alike, so a single volume is divided by blocks of so many.
_BLOCK = 8
_log = logging.getLogger(__name__)


class _Slice(NamedTuple):
    volume: volumes.Volume
    number: int
    columns: int
    peak: float


def load_mri(
    path: str | None,
    size: int,
    *,
    validation_volumes: int | None = None,
    keep_decoded: bool = True,
    skip_unreadable: bool = False,
    splits: str | None = None,
) -> Data:
    """Slices of `size` pixels a side. `kspace` is padded to the most columns of any volume.

    Args:
        path: fastMRI's files, or arrays of magnitude images whose k-space is then simulated.
        size: A measured slice is cropped to this, and an image is scaled to it.
        validation_volumes: So many validation volumes count, by name. The others are for the test.
        keep_decoded: Where all examples fit in 256 MB, read them once and keep them in memory.
        skip_unreadable: Leave out and count bad volumes, instead of refusing the data.
        splits: Settles what names mean, as in `extra:validation,old:skip` or `ignore_names`.
    """
    if not 8 <= size <= 4096:
        raise InputError(f"size is {size}. Set it from 8 to 4,096.")
    found = find_files(
        path,
        volumes.WANTED,
        lambda x: volumes.is_volume(x) and not volumes.has_no_target(x),
        splits,
    )
    unreadable, notes = Unreadable("volumes", skip_unreadable), list(found.notes)
    files, origins = dict(found.files), found.sources
    if validation_volumes and "test" not in files and "validation" in files:
        ordered = sorted(files["validation"], key=lambda file: file.name)
        files |= {"validation": ordered[:validation_volumes], "test": ordered[validation_volumes:]}
        origins["test"] = origins["validation"]
    slices = {
        split: _slices([volumes.volume_of(file, size) for file in each], size, unreadable)
        for split, each in files.items()
        if each
    }
    if "validation" not in slices and len(train := slices["train"]) > _BLOCK:
        names = [found.name(each.volume.file) for each in train]
        held = hold_out_groups(names if len(set(names)) > 1 else _blocks(train))
        slices["train"] = [x for x, out in zip(train, held, strict=True) if not out]
        slices["validation"] = [x for x, out in zip(train, held, strict=True) if out]
        notes.append(hold_out_note(held.sum(), len(train), "slices"))
    if not all(slices.get(split) for split in ("train", "validation")):
        raise InputError(" ".join([f"{path} has too few slices. Add some.", *unreadable.notes]))
    every = [each for split in sorted(slices) for each in slices[split]]
    columns = max(each.columns for each in every)
    keep = keep_decoded and len(every) * size * (8 * columns + 4 * size) <= MAX_KEPT_BYTES
    sources: dict[str, Any] = {split: _Slices(x, columns) for split, x in slices.items()}
    return Data(
        **in_memory(sources) if keep else sources,
        notes=(*notes, *unreadable.notes),
        fingerprint=digest(((x.number, x.columns, x.peak) for x in every), 16),
        sources=origins,
    )


def _blocks(slices: Sequence[_Slice]) -> list[str]:
    return [f"block {each.number // _BLOCK}" for each in slices]


def _slices(found: Sequence[volumes.Volume], size: int, unreadable: Unreadable) -> list[_Slice]:
    """Each volume is read whole once, and the outcome is cached until its file changes."""

    def check(volume: volumes.Volume) -> Batch:
        return {"facts": np.array(volume.check())}

    slices, progress = [], Progress()
    for volume in found:
        try:
            checked = cached_arrays("volume", [stamps([volume.file]), size], partial(check, volume))
        except volumes.UnreadableVolume as error:
            unreadable.add(volume.file, error.cause)
            continue
        count, columns, peak = checked["facts"].tolist()
        slices += [_Slice(volume, number, int(columns), peak) for number in range(int(count))]
        if progress.add(1):
            _log.info("Checked %s of %s volumes.", f"{progress.done:,}", f"{len(found):,}")
    return slices


@dataclass(frozen=True)
class _Slices:
    slices: Sequence[_Slice]
    columns: int

    def __len__(self) -> int:
        return len(self.slices)

    def __getitem__(self, index: int) -> Batch:
        volume, number, columns, peak = self.slices[index]
        target, kspace = volume.slice(number)
        padded = np.zeros((self.columns, kspace.shape[1], 2), np.float32)
        padded[:columns, :, 0], padded[:columns, :, 1] = kspace.real, kspace.imag
        return {
            "target": target.astype(np.float32),
            "kspace": padded,
            "kspace_length": np.array(columns, np.int32),
            "mask": fixed_mask(columns, self.columns),
            "peak": np.array(peak, np.float32),
        }
