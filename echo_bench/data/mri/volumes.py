"""Reads a slice of a volume as a target image and its k-space.

k-space has the axes columns and rows. Its rows are transformed to the image already, and cropped.
"""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from echo_bench.data.checks import Unreadable, content_of
from echo_bench.errors import import_extra
from echo_bench.file_kinds import refuse_other_kind

SUFFIXES = (".h5", ".hdf5", ".npy", ".npz")
WANTED = "fastMRI's single-coil .h5 files, or .npy or .npz arrays of slices, or a folder of either"


class Facts(NamedTuple):
    """What reading all of a volume shows. `peak` is its greatest value."""

    slices: int
    columns: int
    peak: float
    content: int
    patient: str = ""


def volume_of(file: Path, size: int) -> "_Measured | _Simulated":
    if file.suffix.lower() in (".npy", ".npz"):
        return _Simulated(file, size)
    if file.suffix.lower() not in SUFFIXES:
        refuse_other_kind(file, WANTED)
    import_extra("h5py", "mri", "HDF5")
    return _Measured(file, size)


@dataclass(frozen=True)
class _Measured:
    """A file of fastMRI. The centre of the image is used."""

    file: Path
    size: int

    def check(self) -> Facts:
        with self._opened() as (kspace, targets):
            if kspace.ndim != 3 or targets.ndim != 3 or not 0 < len(kspace) == len(targets):
                shapes = f"{kspace.shape} and {targets.shape}"
                raise Unreadable(self.file, f"it has arrays of {shapes}, not slices of one coil")
            if min(*kspace.shape[1:], *targets.shape[1:]) < self.size:
                raise Unreadable(self.file, f"it has slices under {self.size} pixels a side")
            patient = str(kspace.file.attrs.get("patient_id", ""))
            return Facts(
                len(kspace), kspace.shape[2], *_peak(self.file, targets[()], kspace[()]), patient
            )

    def slice(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        with self._opened() as (kspace, targets):
            by_row, target = _centred(np.fft.ifft, kspace[index].T), targets[index]
        return _cropped(_cropped(target, self.size).T, self.size).T, _cropped(by_row, self.size)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        import h5py

        try:
            with h5py.File(self.file, "r", locking=False) as file:
                if missing := [x for x in ("kspace", "reconstruction_esc") if x not in file]:
                    raise Unreadable(self.file, f"it has no {missing[0]}")
                yield file["kspace"], file["reconstruction_esc"]
        except OSError as error:
            raise Unreadable(self.file, f"it cannot be read ({error})") from error


@dataclass
class _Simulated:
    """Magnitude images. Each one's central square is scaled, and its transform is its k-space."""

    file: Path
    size: int
    _slices: np.ndarray | None = None

    def check(self) -> Facts:
        return Facts(len(self.slices), self.size, *_peak(self.file, self.slices))

    def slice(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.slices[index], _centred(np.fft.fft, self.slices[index]).T

    @property
    def slices(self) -> np.ndarray:
        if self._slices is None:
            self._slices = np.stack([self._scaled(x.astype(np.float32)) for x in self._array()])
        return self._slices

    def _array(self) -> np.ndarray:
        try:
            with self.file.open("rb") as file:
                stored = np.load(file)
                arrays = [stored] if isinstance(stored, np.ndarray) else list(stored.values())
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise Unreadable(self.file, f"it cannot be read ({error})") from error
        volumes = [x for x in arrays if x.ndim == 3 and x.size and x.dtype.kind in "iuf"]
        if len(volumes) != 1 or min(volumes[0].shape[1:]) < 8:
            raise Unreadable(self.file, "it lacks one real array of (slices, height, width)")
        return volumes[0]

    def _scaled(self, pixels: np.ndarray) -> np.ndarray:
        side = min(pixels.shape)
        square = Image.fromarray(_cropped(_cropped(pixels, side).T, side).T)
        return np.abs(np.asarray(square.resize((self.size, self.size), Image.Resampling.BILINEAR)))


def _peak(file: Path, targets: np.ndarray, *others: np.ndarray) -> tuple[float, int]:
    """With the content of the targets."""
    if not all(np.isfinite(x).all() for x in (targets, *others)) or targets.max() <= 0:
        raise Unreadable(file, "it is blank, or has values that are not finite")
    return float(targets.max()), content_of(targets.tobytes())


def _centred(transform: Any, values: np.ndarray) -> np.ndarray:
    """An orthonormal transform of the last axis, whose origin is in the middle on both sides."""
    return np.fft.fftshift(transform(np.fft.ifftshift(values, -1), norm="ortho"), -1)


def _cropped(values: np.ndarray, size: int) -> np.ndarray:
    start = (values.shape[-1] - size) // 2
    return values[..., start : start + size]
